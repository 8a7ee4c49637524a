"""Platt scaling of each group against the rest, fitted to the validation patients' histograms."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from scipy.optimize import minimize
from scipy.special import log_expit, log_softmax, logit

from shared_models.evaluation.counts import LOGIT_CENTRES, Counts, curve_groups, log_odds

# Priors, which keep a few validation patients from undoing what many training patients taught.
LOG_SLOPE_SD, OFFSET_SD = 0.5, 0.5
Moderate = Annotated[float, Field(ge=-1e3, le=1e3)]


class Calibration(BaseModel):
    """From a network's logits to probabilities, and from those to a group."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    slopes: tuple[Moderate, ...]
    offsets: tuple[Moderate, ...]
    """One of each for each curve."""
    prevalence: tuple[Annotated[float, Field(gt=0, lt=1)], ...]
    """Each group's share of the training lesions."""

    @classmethod
    def fit(
        cls,
        trained_shares: Sequence[float],
        group_counts: Sequence[int],
        histogram: Counts | None = None,
        patients: int = 0,
    ) -> Self:
        """Undo any rebalancing, and then follow `histogram` as far as its `patients` warrant."""
        prevalence = np.array(group_counts) / sum(group_counts)
        slopes, offsets = [], []
        for curve, group in enumerate(curve_groups(len(prevalence))):
            centre, slope, offset = logit(trained_shares[group]), 1.0, 0.0
            if histogram is not None and histogram[curve].sum(1).all():
                slope, offset = _platt(LOGIT_CENTRES - centre, histogram[curve], patients)
            slopes.append(slope)
            offsets.append(offset - slope * centre + logit(prevalence[group]))
        return cls(slopes=tuple(slopes), offsets=tuple(offsets), prevalence=tuple(prevalence))

    def fits(self, groups: int) -> bool:
        """Whether it is for a model with so many groups."""
        curves = len(curve_groups(groups))
        return (len(self.slopes), len(self.offsets), len(self.prevalence)) == (
            curves,
            curves,
            groups,
        )

    def apply(self, logits: NDArray[np.float64]) -> NDArray[np.float64]:
        """The logarithms of the probabilities, (lesions, groups)."""
        odds = log_odds(logits) * self.slopes + self.offsets
        both_sides = np.hstack([-odds, odds]) if len(self.prevalence) == 2 else odds
        return np.asarray(log_softmax(log_expit(both_sides), axis=1))

    def assign(self, log_probabilities: NDArray[np.float64]) -> NDArray[np.int64]:
        """The group whose probability most exceeds its prevalence, so all groups weigh alike."""
        return np.asarray((log_probabilities - np.log(self.prevalence)).argmax(1))


def _platt(odds: NDArray[np.float64], counts: Counts, patients: int) -> tuple[float, float]:
    """The slope and offset that make `odds` a log likelihood ratio. Each side weighs as much as
    the patients of the smaller one."""
    sizes = counts.sum(1, keepdims=True)
    weights = counts / sizes * sizes.min() * min(1, patients / sizes.sum())

    def cost(fit: NDArray[np.float64]) -> float:
        ratio = np.exp(fit[0]) * odds + fit[1]
        prior = ((fit / (LOG_SLOPE_SD, OFFSET_SD)) ** 2).sum() / 2
        return float(prior - (weights * log_expit(np.stack([-ratio, ratio]))).sum())

    log_slope, offset = minimize(cost, np.zeros(2), bounds=[(-3, 3), (-10, 10)]).x
    return float(np.exp(log_slope)), float(offset)
