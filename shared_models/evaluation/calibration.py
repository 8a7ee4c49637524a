"""Platt scaling of each group against the rest, fitted to the validation patients' histograms."""

from collections.abc import Sequence
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from scipy.optimize import minimize
from scipy.special import log_expit, log_softmax, logit

from shared_models.evaluation.counts import (
    LOGIT_CENTRES,
    LOGIT_EDGES,
    Counts,
    curve_groups,
    histogram,
    log_odds,
)

# Priors, which keep a few validation patients from undoing what many training patients taught.
LOG_SLOPE_SD, OFFSET_SD = 0.5, 0.5
Moderate = Annotated[float, Field(ge=-1e3, le=1e3)]


class Calibration(BaseModel):
    """From a network's logits to probabilities, and from those to a group."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    shifts: tuple[Moderate, ...]
    """Added to the logits, to undo any rebalancing."""
    slopes: tuple[Moderate, ...]
    offsets: tuple[Moderate, ...]
    """One of each for each curve."""
    prevalence: tuple[Annotated[float, Field(gt=0, lt=1)], ...]
    """Each group's share of the training lesions."""

    @classmethod
    def unfitted(cls, trained_shares: Sequence[float], group_counts: Sequence[int]) -> Self:
        """Only undoes rebalancing."""
        prevalence = np.array(group_counts) / sum(group_counts)
        curves = len(curve_groups(len(prevalence)))
        return cls(
            shifts=tuple(np.log(prevalence / trained_shares)),
            slopes=(1.0,) * curves,
            offsets=(0.0,) * curves,
            prevalence=tuple(prevalence),
        )

    def histogram(self, logits: NDArray[np.float64], targets: Sequence[int]) -> Counts:
        """Of validation lesions, for `fitted`. It adds up over sites."""
        return histogram(
            logits + self.shifts, targets, np.ones(len(targets), np.int64), LOGIT_EDGES
        )

    def fitted(self, histogram: Counts, patients: int) -> Self:
        """Follows `histogram` as far as the number of its `patients` warrants."""
        slopes, offsets = [], []
        for counts, group in zip(histogram, curve_groups(len(self.prevalence)), strict=True):
            centre, slope, offset = float(logit(self.prevalence[group])), 1.0, 0.0
            if counts.sum(1).all():
                slope, offset = _platt(LOGIT_CENTRES - centre, counts, patients)
            slopes.append(slope)
            offsets.append(offset + (1 - slope) * centre)
        return self.model_copy(update={"slopes": tuple(slopes), "offsets": tuple(offsets)})

    def suits(self, groups: int) -> bool:
        """Whether it is for a model with so many groups."""
        by_curve, by_group = (self.slopes, self.offsets), (self.shifts, self.prevalence)
        curves = len(curve_groups(groups))
        return {*map(len, by_curve)} == {curves} and {*map(len, by_group)} == {groups}

    def apply(self, logits: NDArray[np.float64]) -> NDArray[np.float64]:
        """The logarithms of the probabilities, (lesions, groups)."""
        odds = log_odds(logits + self.shifts) * self.slopes + self.offsets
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
