"""Telling Hounsfield units from other numbers, and padding from the patient."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from shared_models.errors import InputError

AIR_HU = -1024.0
PADDING_HU = -1500.0  # scanners pad with this or less; noise in air stays above it
WRAPPED_HU = 32767.0  # above any extended scale: negative padding that was stored unsigned
LOWEST_HU, HIGHEST_HU = -1300.0, 4000.0
AERATED_HU = -200.0  # below fat, so only lung and air
MAX_IMPOSSIBLE_SHARE = 0.05  # leaves room for metal and its streaks
MIN_PADDING_SHARE = 0.01

EXPORT_HU = "Export the original CT, in Hounsfield units, without windowing or normalising it"


def check_hu(source: Path, values: NDArray[np.float32]) -> None:
    """Refuse a sample of a chest scan, padding included, that can't be in Hounsfield units."""
    impossible = values[(values < LOWEST_HU) | (values > HIGHEST_HU)]
    # Padding is one value many times over; wrongly scaled tissue is spread out.
    counts = np.unique(impossible, return_counts=True)[1]
    stray = counts[counts < MIN_PADDING_SHARE * values.size].sum()
    if stray > MAX_IMPOSSIBLE_SHARE * values.size:
        reason = f"{stray / values.size:.0%} of them are denser than bone or thinner than air"
    elif not ((values > PADDING_HU) & (values < AERATED_HU)).any():
        reason = "none of them is that of lung or air"
    else:
        return
    span = f"{values.min():g} to {values.max():g}"
    raise InputError(source, f"its values ({span}) can't be HU: {reason}", EXPORT_HU)


def check_finite(source: Path, values: NDArray[np.number]) -> None:
    """Refuse values among which is a NaN or an infinity."""
    if not np.isfinite([values.min(initial=0), values.max(initial=0)]).all():
        raise InputError(source, "some of its values are not numbers, so can't be HU", EXPORT_HU)


def without_padding(source: Path, hu: NDArray[np.float32]) -> NDArray[np.float32]:
    """`hu`, changed in place so that whatever lies outside the field of view is air."""
    check_finite(source, hu)
    hu[(hu <= PADDING_HU) | (hu > WRAPPED_HU)] = AIR_HU
    return hu


def spread_slices(count: int, wanted: int) -> list[int]:
    """Up to `wanted` of `count` slices, each from the middle of an equal part."""
    return sorted({(2 * part + 1) * count // (2 * wanted) for part in range(wanted)})
