"""Metrics from summed counts. What is undefined is None, never 0."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from scipy.special import expit

from shared_models.evaluation.counts import BRIER_UNIT, LOGIT_CENTRES, Counts, curve_groups

Interval = tuple[float, float]
Points = list[tuple[float, float]]
CALIBRATION_BINS = 10


class Estimate(BaseModel):
    """A metric and its 95% interval, by a bootstrap over patients."""

    value: float | None = None
    interval: Interval | None = None

    @classmethod
    def of(cls, sample_and_replicates: NDArray[np.float64]) -> Self:
        """NaN stands for undefined. Replicates in which the metric is undefined are left out."""
        value, replicates = sample_and_replicates[0], sample_and_replicates[1:]
        if not np.isfinite(value):
            return cls()
        replicates = replicates[np.isfinite(replicates)]
        ends = tuple(np.quantile(replicates, [0.025, 0.975])) if len(replicates) else None
        return cls(value=value, interval=ends)


class SiteScore(BaseModel):
    """One model on one site's test patients. The AUC is a mean over folds."""

    lesions: int
    auc: float


class Scores(BaseModel):
    """One model on one set of patients."""

    groups: list[str]
    lesions: int
    auc: float | None
    """The mean of the one-against-the-rest AUCs."""
    auc_interval: Interval | None = None
    accuracy: float | None = None
    accuracy_interval: Interval | None = None
    balanced_accuracy: float | None = None
    balanced_accuracy_interval: Interval | None = None
    brier: float | None = None
    """The squared error of the second group's probability, or summed over three or more."""
    brier_interval: Interval | None = None
    by_group: dict[str, dict[str, Estimate]] = {}
    """Each group against the rest: auc, sensitivity, specificity, precision and f1."""
    confusion: list[list[int]] = []
    """Rows are true groups, and columns assigned ones."""
    roc: dict[str, Points]
    """For each curve's group: (1 - specificity, sensitivity)."""
    precision_recall: dict[str, Points] = {}
    """(recall, precision)"""
    calibration: dict[str, Points] = {}
    """For each tenth of probability that holds a lesion: (mean probability, observed share)."""
    by_site: dict[str, SiteScore] = {}
    """Of the sites whose policy shares them."""
    auc_replicates: list[float | None] = []
    """The same draws of patients for every model, so that differences are paired."""

    def minus(self, other: Self) -> Estimate:
        """The difference in AUC."""
        ours, theirs = (np.array([s.auc, *s.auc_replicates], np.float64) for s in (self, other))
        return Estimate.of(ours - theirs)


@np.errstate(invalid="ignore")
def summarise(
    groups: Sequence[str], confusion: Counts, histogram: Counts, replicates: Counts, brier: Counts
) -> Scores:
    """Metrics from the totals of `score_counts`."""
    aucs, lesions = np.vstack([_auc(histogram), _auc(replicates)]), confusion.sum((1, 2))
    hits, true, called = confusion.diagonal(0, 1, 2), confusion.sum(2), confusion.sum(1)
    others = lesions[:, None] - true
    by_group = {
        "auc": np.broadcast_to(aucs, hits.shape),
        "sensitivity": hits / true,
        "specificity": (others - called + hits) / others,
        "precision": hits / called,
        "f1": 2 * hits / (true + called),
    }
    overall = {
        "auc": Estimate.of(aucs.mean(1)),
        "accuracy": Estimate.of(hits.sum(1) / lesions),
        "balanced_accuracy": Estimate.of(by_group["sensitivity"].mean(1)),
        "brier": Estimate.of(BRIER_UNIT * brier / lesions),
    }
    curves = _defined_curves(groups, histogram)
    return Scores.model_validate(
        {name: estimate.value for name, estimate in overall.items()}
        | {f"{name}_interval": estimate.interval for name, estimate in overall.items()}
        | {
            "groups": groups,
            "lesions": lesions[0],
            "by_group": {
                group: {name: Estimate.of(values[:, index]) for name, values in by_group.items()}
                for index, group in enumerate(groups)
            },
            "confusion": confusion[0].tolist(),
            "roc": {group: _roc(counts) for group, counts in curves.items()},
            "precision_recall": {group: _recalls(counts) for group, counts in curves.items()},
            "calibration": {group: _reliability(counts) for group, counts in curves.items()},
            "auc_replicates": [None if np.isnan(x) else x for x in aucs[1:].mean(1).round(6)],
        }
    )


@np.errstate(invalid="ignore")
def summarise_noised(groups: Sequence[str], histogram: Counts) -> Scores:
    """A rough AUC from the total of coarse, noised histograms, in which a patient counts once."""
    counts = histogram.clip(min=0)
    auc = _auc(counts).mean()
    return Scores(
        groups=list(groups),
        lesions=counts[0].sum(),
        auc=auc if np.isfinite(auc) else None,
        roc={group: _roc(one) for group, one in _defined_curves(groups, counts).items()},
    )


def _defined_curves(groups: Sequence[str], histogram: Counts) -> dict[str, Counts]:
    named = zip(curve_groups(len(groups)), histogram, strict=True)
    return {groups[group]: counts for group, counts in named if counts.sum(1).all()}


def _auc(histogram: Counts) -> NDArray[np.float64]:
    """Over the last two axes; scores in one bin tie. NaN where either side is empty."""
    outside, inside = histogram[..., 0, :], histogram[..., 1, :]
    ordered_pairs = (inside * (outside.cumsum(-1) - outside / 2)).sum(-1)
    return np.asarray(ordered_pairs / (outside.sum(-1) * inside.sum(-1)))


def _passed(counts: Counts) -> Counts:
    """The lesions outside and inside the group that pass each threshold, from the highest down."""
    return counts[:, counts.any(0)][:, ::-1].cumsum(1)


def _roc(counts: Counts) -> Points:
    passed = _passed(counts)
    return [(0.0, 0.0), *_points(*passed / passed[:, -1:])]


def _recalls(counts: Counts) -> Points:
    outside, inside = _passed(counts)
    return _points(inside / inside[-1], inside / (inside + outside))


def _reliability(counts: Counts) -> Points:
    probabilities, all_lesions = expit(LOGIT_CENTRES), counts.sum(0)
    tenths = np.minimum(CALIBRATION_BINS * probabilities, CALIBRATION_BINS - 1).astype(int)
    lesions, expected, observed = (
        np.bincount(tenths, part) for part in (all_lesions, probabilities * all_lesions, counts[1])
    )
    held = lesions > 0
    return _points(expected[held] / lesions[held], observed[held] / lesions[held])


def _points(xs: NDArray[np.float64], ys: NDArray[np.float64]) -> Points:
    return list(zip(xs.round(4).tolist(), ys.round(4).tolist(), strict=True))
