"""KDBBN's three crop-background extractors."""

import numpy as np
from numpy.typing import NDArray

from shared_models.preprocess.boxes import Box

MU_AND_RHO = ((180, 100), (200, 100), (230, 160))
"""As printed, in grey levels."""
MU_QUANTILES = (0.3, 0.6, 0.85)
"""Of the slice's own row means, and of its column means."""
LUNG_MARGINS = (0.12, 0.04, -0.04)
"""Where each quantile crop stops at the latest: this share of the lungs' extent outside them."""
MIN_SIDE = 8


def fixed_crops(grey: NDArray[np.uint8]) -> list[Box]:
    """The paper's three crops of a (y, x) slice. Where no line reaches mu, nothing is cut."""
    return [_crop(grey, mu, rho) for mu, rho in MU_AND_RHO]


def quantile_crops(grey: NDArray[np.uint8], lungs: Box) -> list[Box]:
    """Three nested crops of a (y, x) slice, with mu taken from its own row and column means.

    The brightest lines may all lie in the back, and a crop of those would no longer show
    the lesion that its label speaks of; so each crop stops at the lungs.
    """
    rows = _quantile_spans(grey.mean(axis=1), lungs.top, lungs.bottom)
    columns = _quantile_spans(grey.mean(axis=0), lungs.left, lungs.right)
    return [Box(y[0], x[0], y[1], x[1]) for y, x in zip(rows, columns, strict=True)]


def _crop(grey: NDArray[np.uint8], mu: float, rho: float) -> Box:
    box = Box.whole(grey)
    while True:
        (top, bottom), (left, right) = (_span(box.cut(grey).mean(axis=a), mu) for a in (1, 0))
        cropped = Box(box.top + top, box.left + left, box.top + bottom, box.left + right)
        if cropped == box or cropped.cut(grey).mean() > rho:
            return cropped
        box = cropped


def _span(means: NDArray[np.float64], mu: float) -> tuple[int, int]:
    """From the first line that reaches mu to the last: the dark lines between them are lung."""
    reached = np.flatnonzero(means >= mu)
    if not reached.size or reached[-1] + 1 - reached[0] < MIN_SIDE:
        return 0, means.size
    return int(reached[0]), int(reached[-1]) + 1


def _quantile_spans(means: NDArray[np.float64], start: int, stop: int) -> list[tuple[int, int]]:
    spans = []
    for quantile, share in zip(MU_QUANTILES, LUNG_MARGINS, strict=True):
        reached = np.flatnonzero(means >= np.quantile(means, quantile))
        margin = round(share * (stop - start))
        first, last = min(reached[0], start - margin), max(reached[-1] + 1, stop + margin)
        spans.append((max(int(first), 0), min(int(last), means.size)))
    return spans
