"""Telling when a case is unlike those that a model learnt from. This never refuses a case."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shared_models.preprocess.scanner import UNKNOWN

MAX_NAMED = 3


@dataclass(frozen=True, kw_only=True, eq=False)
class Features:
    """One case's values of a set of features, beside their spread in training."""

    what: str
    """A plural, such as "radiomic features"."""
    values: NDArray[np.floating]
    mean: NDArray[np.floating]
    sd: NDArray[np.floating]
    names: tuple[str, ...] = ()
    """Empty, if the features have none."""
    far_sd: float = 6.0
    """High, since the features of real nodules have long tails."""
    far_share: float = 0.02
    """This share must be far: not just a stray one among hundreds."""

    @property
    def standardised(self) -> NDArray[np.floating]:
        """Each value's distance from the training mean, in standard deviations."""
        return (self.values - self.mean) / self.sd

    @property
    def far(self) -> NDArray[np.bool_]:
        """Whether each value lies beyond `far_sd`."""
        return np.abs(self.standardised) > self.far_sd


def unlike_training(feature_sets: Iterable[Features]) -> list[str]:
    """A sentence for each set of features in which the case stands out."""
    return [_flag(found) for found in feature_sets if found.far.mean() >= found.far_share]


def unlike_spacing(spacing: str, trained: Sequence[str]) -> list[str]:
    """A sentence, if no training lesion had this slice spacing."""
    if not trained or spacing == UNKNOWN or spacing in trained:
        return []
    return [f"Its slice spacing is {spacing}; in training it was {', '.join(trained)}."]


def _flag(features: Features) -> str:
    distances_sd, count = features.standardised, int(features.far.sum())
    sentence = (
        f"{count} of {len(distances_sd)} {features.what} {'lies' if count == 1 else 'lie'} "
        f"over {features.far_sd:g} SD from the training mean"
    )
    if not features.names:
        return f"{sentence}."
    furthest = np.argsort(-np.abs(distances_sd), kind="stable")[: min(count, MAX_NAMED)]
    named = ", ".join(f"{features.names[at]} {distances_sd[at]:+.1f}" for at in furthest)
    return f"{sentence} ({named}{', ...' if count > MAX_NAMED else ''})."
