"""Giving a lung back what a threshold takes from it: vessels, and lesions on the pleura."""

import numpy as np
from numpy.typing import NDArray

from shared_models.preprocess.boxes import Box
from shared_models.preprocess.morphology import (
    Region,
    closing,
    convex_hull,
    dilate,
    fill_holes,
    opening,
    pieces,
)

VESSEL_RADIUS_MM = 5.0
NODULE_RADIUS_MM = 16.0
MAX_NODULE_MM2 = 300.0
MIN_DENT_PIXELS = 3
MIN_DENT_DEPTH = 0.3
"""A dent's mean depth over its mouth's width: 0.39 for half a disc, far less for the heart."""
MIN_SOLIDITY = 0.7
HILUM_OFFSET_MM = 70.0
HILUM_DEPTH_MM = 20.0
"""The hilum is the first stretch of a vessel tree that enters near the body's centre."""
MAX_VESSEL_MM = 20.0
"""Whatever is thicker in a vessel tree is a mass."""
MAX_TUMOUR_MM = 80.0
MIN_OUTWARD_COSINE = 0.6
MAX_MEDIAL_COSINE = 0.25
RIB_RADIUS_MM = 80.0
"""The chest wall's curvature, by which a lesion bulges past the chord across its dent."""


def with_lesions(air: Region, centre: NDArray[np.float64], grid_mm: float) -> Region:
    """One lung from its air, on square pixels of `grid_mm`. `centre` is the body's (y, x)."""
    result = np.zeros_like(air)
    if air.any():
        margin = int(MAX_TUMOUR_MM**2 / (8 * RIB_RADIUS_MM) / grid_mm) + 1
        box = Box.around(air, (margin, margin))
        lung = fill_holes(box.cut(air))
        centre = centre - (box.top, box.left)
        lung |= _on_ribs(lung, centre, grid_mm) | _anywhere(lung, centre, grid_mm)
        box.cut(result)[:] = fill_holes(closing(lung, VESSEL_RADIUS_MM / grid_mm))
    return result


def _on_ribs(lung: Region, centre: NDArray[np.float64], grid_mm: float) -> Region:
    """A healthy lung is convex along the ribs, so a dent there is a lesion."""
    hull = convex_hull(lung)
    edge, lung_centre = dilate(~hull, 1), np.argwhere(hull).mean(axis=0)
    lesions = np.zeros_like(lung)
    for dent in pieces(hull & ~lung & dilate(~lung & ~edge, 1), MIN_DENT_PIXELS):
        mouth = np.argwhere(dent & edge)
        if not mouth.size:
            continue
        along = mouth[:, np.ptp(mouth, axis=0).argmax()]
        ends = mouth[[along.argmin(), along.argmax()]]
        width = np.hypot(*(ends[1] - ends[0])) + 2
        if width * grid_mm < MAX_TUMOUR_MM and _faces_ribs(ends.mean(axis=0), lung_centre, centre):
            bulge = min(width**2 * grid_mm / (8 * RIB_RADIUS_MM), dent.sum() / width / 2)
            y, x = np.arange(lung.shape[0])[:, None], np.arange(lung.shape[1])
            to_ends = sum(np.hypot(y - end[0], x - end[1]) for end in ends)
            lesions |= dent | (to_ends <= np.hypot(width - 2, 2 * bulge + 1))
    return lesions


def _faces_ribs(
    mouth: NDArray[np.float64], lung_centre: NDArray[np.float64], centre: NDArray[np.float64]
) -> bool:
    """The heart's and diaphragm's dents open towards the body's centre; the spine's, medially."""
    opens = (mouth - lung_centre) / max(np.hypot(*(mouth - lung_centre)), 1)
    outwards = opens @ (mouth - centre) > MIN_OUTWARD_COSINE * np.hypot(*(mouth - centre))
    return bool(outwards and opens[1] * np.sign(centre[1] - lung_centre[1]) < MAX_MEDIAL_COSINE)


def _anywhere(lung: Region, centre: NDArray[np.float64], grid_mm: float) -> Region:
    """The mediastinal side is concave by nature: only small dents count there, or deep ones."""
    rolled = fill_holes(closing(lung, NODULE_RADIUS_MM / grid_mm))
    edge = dilate(~rolled, 1)
    y, x = np.ogrid[: lung.shape[0], : lung.shape[1]]
    central = np.hypot(y - centre[0], x - centre[1]) * grid_mm < HILUM_OFFSET_MM
    lesions = np.zeros_like(lung)
    for dent in pieces(rolled & ~lung, MIN_DENT_PIXELS):
        area, mouth = dent.sum(), (dent & edge).sum()
        small = area > mouth and area * grid_mm**2 < MAX_NODULE_MM2
        if small or area >= MIN_DENT_DEPTH * mouth**2:
            # The disc sags into a dent; the hull takes that back, except from a vessel tree.
            hull = convex_hull(dent | (dilate(dent, 1.5) & lung))
            if small or dent[convex_hull(dent)].mean() > MIN_SOLIDITY:
                lesions |= hull
            else:
                hilum = dilate(dent & edge & central, HILUM_DEPTH_MM / grid_mm)
                lesions |= (dent & ~hilum) | opening(dent, MAX_VESSEL_MM / 2 / grid_mm)
    return lesions
