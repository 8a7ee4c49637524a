"""Metrics from summed counts. What is undefined is None, never 0."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from shared_models.evaluation.counts import Counts, curve_groups


class SiteScore(BaseModel):
    """One model on one site's test patients."""

    lesions: int
    auc: float


class Scores(BaseModel):
    """One model on one set of patients."""

    groups: list[str]
    lesions: int
    auc: float | None
    """The mean of the one-against-the-rest AUCs."""
    auc_interval: tuple[float, float] | None = None
    """95%, by a bootstrap over patients."""
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    confusion: list[list[int]] = []
    """Rows are true groups; a lesion is assigned to its most probable group."""
    roc: dict[str, list[tuple[float, float]]]
    """For each curve's group, its points: (1 - specificity, sensitivity)."""
    by_site: dict[str, SiteScore] = {}
    """Of the sites whose policy shares them."""


def summarise(groups: Sequence[str], confusion: Counts, histogram: Counts) -> Scores:
    """Metrics from the totals of `score_counts`."""
    aucs = _auc(histogram).mean(1)
    replicates = aucs[1:][np.isfinite(aucs[1:])]
    defined = bool(np.isfinite(aucs[0])) and len(replicates) > 0
    sizes = confusion.sum(1)
    return Scores(
        groups=list(groups),
        lesions=sizes.sum(),
        auc=aucs[0] if defined else None,
        auc_interval=tuple(np.quantile(replicates, [0.025, 0.975])) if defined else None,
        accuracy=confusion.trace() / sizes.sum() if sizes.any() else None,
        balanced_accuracy=(confusion.diagonal() / sizes).mean() if sizes.all() else None,
        confusion=confusion.tolist(),
        roc=_curves(groups, histogram[0]),
    )


def summarise_noised(groups: Sequence[str], histogram: Counts) -> Scores:
    """A rough AUC from the total of coarse, noised histograms, in which a patient counts once."""
    counts = histogram.clip(min=0)
    auc = _auc(counts).mean()
    return Scores(
        groups=list(groups),
        lesions=counts[0].sum(),
        auc=auc if np.isfinite(auc) else None,
        roc=_curves(groups, counts),
    )


def _curves(groups: Sequence[str], histogram: Counts) -> dict[str, list[tuple[float, float]]]:
    return {
        groups[group]: _roc(counts)
        for group, counts in zip(curve_groups(len(groups)), histogram, strict=True)
        if counts.sum(1).all()
    }


def _auc(histogram: Counts) -> NDArray[np.float64]:
    """Over the last two axes; scores in one bin tie. NaN where either side is empty."""
    outside, inside = histogram[..., 0, :], histogram[..., 1, :]
    ordered_pairs = (inside * (outside.cumsum(-1) - outside / 2)).sum(-1)
    with np.errstate(invalid="ignore"):
        return np.asarray(ordered_pairs / (outside.sum(-1) * inside.sum(-1)))


def _roc(counts: Counts) -> list[tuple[float, float]]:
    passed = counts[:, counts.any(0)][:, ::-1].cumsum(1)
    return [(0.0, 0.0), *((x, y) for x, y in (passed / passed[:, -1:]).T.round(4).tolist())]
