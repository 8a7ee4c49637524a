"""Operations on (y, x) masks, with sizes in pixels."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import ConvexHull

Region = NDArray[np.bool_]


def dilate(mask: Region, radius: float) -> Region:
    """Add every pixel within `radius` of the mask."""
    # A disc is a stack of runs, and shifting whole rows is far cheaper than a distance transform.
    grown, run, reached = np.zeros_like(mask), mask.copy(), 0
    for dy in range(min(int(radius), len(mask) - 1), -1, -1):
        for dx in range(reached + 1, int(np.sqrt(radius**2 - dy**2)) + 1):
            run[:, dx:] |= mask[:, :-dx]
            run[:, :-dx] |= mask[:, dx:]
            reached = dx
        grown[dy:] |= run[: len(mask) - dy]
        grown[: len(mask) - dy] |= run[dy:]
    return grown


def erode(mask: Region, radius: float) -> Region:
    """Remove every pixel within `radius` of the background. The image's edge erodes nothing."""
    return ~dilate(~mask, radius)


def opening(mask: Region, radius: float) -> Region:
    """Remove what is too thin to hold a disc."""
    return dilate(erode(mask, radius), radius)


def closing(mask: Region, radius: float) -> Region:
    """Fill the gaps that a disc can't roll into."""
    pad = int(radius) + 1
    return erode(dilate(np.pad(mask, pad), radius), radius)[pad:-pad, pad:-pad]


def pieces(mask: Region, min_area: float = 1) -> list[Region]:
    """The connected parts of at least `min_area` pixels, largest first."""
    labels, _ = ndimage.label(mask)
    areas = np.bincount(labels.ravel())[1:]
    order = np.argsort(-areas, kind="stable")
    return [labels == index + 1 for index in order[areas[order] >= min_area]]


def large_pieces(mask: Region, share: float) -> Region:
    """The connected parts with at least `share` of the largest one's size, in any dimension."""
    labels, _ = ndimage.label(mask)
    sizes = np.bincount(labels[mask], minlength=1)
    return mask & (sizes >= share * sizes.max())[labels]


def fill_holes(mask: Region) -> Region:
    """Add the background that has no path to the image's edge."""
    labels, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    return labels[1:-1, 1:-1] != labels[0, 0]


def convex_hull(mask: Region) -> Region:
    """The pixels whose centres lie in the convex hull of the mask's centres."""
    rows = np.flatnonzero(mask.any(axis=1))
    if rows.size < 3:
        return mask.copy()
    columns = np.arange(mask.shape[1])
    first = _lower_envelope(rows, mask[rows].argmax(axis=1))
    last = columns[-1] - _lower_envelope(rows, mask[rows, ::-1].argmax(axis=1))
    hull = np.zeros_like(mask)
    hull[rows[0] : rows[-1] + 1] = (columns >= first[:, None]) & (columns <= last[:, None])
    return hull


def _lower_envelope(rows: NDArray[np.intp], values: NDArray[np.intp]) -> NDArray[np.float64]:
    """The greatest convex function under `values`, rounded up, at every row in their range."""
    # A point far above the others keeps the hull from being flat, and hides its upper side.
    points = np.vstack([np.column_stack([rows, values]), [(rows[0] + rows[-1]) / 2, 1e6]])
    corners = np.sort(ConvexHull(points).vertices)[:-1]
    return np.ceil(np.interp(np.arange(rows[0], rows[-1] + 1), *points[corners].T) - 1e-6)
