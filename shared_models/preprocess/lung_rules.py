"""The rule-based lung segmenter: one axial slice in HU, no weights."""

import numpy as np
from numpy.typing import NDArray

from shared_models.preprocess.boxes import Box, PixelMm, resize, resize_mask
from shared_models.preprocess.morphology import (
    Region,
    convex_hull,
    dilate,
    erode,
    fill_holes,
    large_pieces,
    opening,
    pieces,
)
from shared_models.preprocess.pleura import with_lesions

GRID_MM = 1.5
"""Shapes are judged on square pixels no finer than this, which also averages noise away."""
MIN_FIELD_MM = 120.0
"""A narrower image can't show a lung within its chest wall."""
TISSUE_HU = -400.0
LUMEN_HU = -850.0
AIRWAY_HU = -920.0
"""An airway's darkest pixel is below this, even where it runs aslant through a thick slice."""
PURE_AIR_HU = -940.0
"""Lung holds blood, so it is denser than this; the room and the airways are not."""
FOAM_HU = -870.0
"""Vessels make a tenth of any lung denser than this; foam is even throughout."""
POCKET_CONTRAST_HU = 80.0
MAX_POCKET_SHARE = 0.5
"""Pure air this much darker and smaller than the lungs is gas, or lies by an arm or the couch."""
COUCH_SHELL_MM = 7.0
MIN_BODY_SHARE = 0.15
"""Of the largest piece of tissue: a narrow field of view cuts the chest into several."""
MIN_LUNG_MM2 = 60.0
MAX_AIRWAY_MM2 = 900.0
TRACHEA_OFFSET_MM = 20.0
BRONCHUS_OFFSET_MM = 45.0
"""How far from the midline the centres of the trachea and of the main bronchi may lie."""
AIRWAY_WALL_MM = 3.0
MIN_ENCLOSED_SHARE = 0.7
"""Of a closed space's outline, the part within the body: a blanket or couch may close it too."""
MIN_OPEN_LUNG_MM2 = 600.0
MIN_WALLED_SHARE = 0.4
"""The same for a lung that the field of view cuts open."""
MIN_HULL_SHARE = 0.1
"""Of such a lung's area, the part between the heart, the spine and the breastbone."""
CHEST_MM = 260.0
"""An adult's body is wider than this, unless the field of view cuts it."""
MIN_SIDE_SHARE = 0.15
"""A piece with this much on each side of the midline is both lungs."""


def segment_slice(hu: NDArray[np.float32], pixel_mm: PixelMm) -> Region:
    """The lungs of a (y, x) slice with their vessels and lesions, without the large airways."""
    field_mm = np.multiply(hu.shape, pixel_mm)
    if field_mm.max() < MIN_FIELD_MM:
        return np.zeros(hu.shape, bool)
    grid_mm = max(GRID_MM, min(pixel_mm))
    coarse = resize(hu, tuple(max(round(side / grid_mm), 1) for side in field_mm))
    outline = _outline(coarse, grid_mm)
    box = Box.around(outline, (2, 2))
    lungs = np.zeros(coarse.shape, bool)
    if outline.any():
        box.cut(lungs)[:] = _lungs_within(box.cut(coarse), box.cut(outline), grid_mm)
    # The coarse outline is right to a pixel; within that band the slice's own values decide.
    core = erode(lungs, 1) | (lungs & (coarse >= TISSUE_HU))
    reach = resize_mask(dilate(lungs, 1), hu.shape)
    return resize_mask(core, hu.shape) | (reach & (hu < TISSUE_HU))


def find_body(hu: NDArray[np.float32], grid_mm: float) -> Region:
    """The patient's tissue in a (y, x) slice, without couch, blanket or cables."""
    thick = large_pieces(opening(hu > TISSUE_HU, COUCH_SHELL_MM / 2 / grid_mm), MIN_BODY_SHARE)
    body, *others = pieces(thick) or [thick]
    for other in others:
        # Lung lies between the parts of one chest; the room, between it and an arm or the couch.
        between = convex_hull(body | other) & ~convex_hull(body) & ~other & (hu < TISSUE_HU)
        if _is_open_lung(hu, between, grid_mm):
            body |= other
    return body


def _outline(hu: NDArray[np.float32], grid_mm: float) -> Region:
    """The body's hull, widened over any lung whose chest wall is outside the field of view."""
    outline = convex_hull(find_body(hu, grid_mm))
    # Beside a whole chest, what lies mostly outside the hull is bedding.
    least = MIN_HULL_SHARE if outline.any(axis=0).sum() * grid_mm < CHEST_MM else MIN_WALLED_SHARE
    spongy = opening((hu > PURE_AIR_HU) & (hu < TISSUE_HU), 2)
    for piece in pieces(spongy, MIN_OPEN_LUNG_MM2 / grid_mm**2):
        if least < outline[piece].mean() < 1 and _is_open_lung(hu, piece, grid_mm):
            outline = convex_hull(outline | dilate(piece, 1))
    return outline


def _lungs_within(hu: NDArray[np.float32], outline: Region, grid_mm: float) -> Region:
    centre = np.argwhere(outline).mean(axis=0)
    midline = float(centre[1])
    airways = _airways(hu, outline, midline, grid_mm)
    air = _inner_air(hu, outline, grid_mm) & ~airways
    sides = np.zeros((2, *hu.shape), bool)
    for piece in pieces(air, MIN_LUNG_MM2 / grid_mm**2):
        if not _is_small_and_central(piece, midline, TRACHEA_OFFSET_MM, grid_mm):
            sides |= _split_sides(piece, midline)
    # One side at a time, so that no rule bridges the mediastinum.
    right, left = (with_lesions(side, centre, grid_mm) for side in sides)
    # An airway dents the lung beside it as a nodule would. A cavity within the lung stays.
    return fill_holes(right & ~airways) | fill_holes(left & ~airways)


def _inner_air(hu: NDArray[np.float32], outline: Region, grid_mm: float) -> Region:
    """Air inside the patient, even where the field of view cuts the chest wall away."""
    air = hu < TISSUE_HU
    enclosed = fill_holes(~air)
    within_skin = erode(np.pad(outline, 1), 1)[1:-1, 1:-1]
    inner = np.zeros_like(air)
    for piece in pieces(air & outline, MIN_LUNG_MM2 / grid_mm**2):
        if _is_pocket(hu[piece], hu[inner]):
            continue
        whole = fill_holes(piece)
        rim = whole & (dilate(~whole, 1) | ~within_skin)
        walled = within_skin[rim].mean()
        whole_lung = walled >= MIN_ENCLOSED_SHARE and enclosed[piece].all()
        if whole_lung or (walled >= MIN_WALLED_SHARE and _is_open_lung(hu, piece, grid_mm)):
            inner |= piece
    return inner


def _is_pocket(hu: NDArray[np.float32], lungs_hu: NDArray[np.float32]) -> bool:
    if hu.size >= MAX_POCKET_SHARE * lungs_hu.size:
        return False
    return bool(np.median(hu) < min(PURE_AIR_HU, float(np.median(lungs_hu)) - POCKET_CONTRAST_HU))


def _is_open_lung(hu: NDArray[np.float32], space: Region, grid_mm: float) -> bool:
    """Tells lung from the room and from a couch's foam, where no wall says which it is."""
    inside_hu = hu[erode(space, 2)]
    if inside_hu.size * grid_mm**2 < MIN_OPEN_LUNG_MM2:
        return False
    median_hu, high_hu = np.percentile(inside_hu, [50, 90])
    return bool(median_hu > PURE_AIR_HU and high_hu > FOAM_HU)


def _airways(hu: NDArray[np.float32], outline: Region, midline: float, grid_mm: float) -> Region:
    """Trachea and main bronchi, found by their lumen because their wall may be too thin to see."""
    airways = np.zeros_like(outline)
    for lumen in pieces(outline & (hu < LUMEN_HU), MIN_LUNG_MM2 / 2 / grid_mm**2):
        if _is_small_and_central(lumen, midline, BRONCHUS_OFFSET_MM, grid_mm):
            walled = dilate(lumen, max(AIRWAY_WALL_MM / grid_mm, 1.5))
            wall_hu = hu[walled & ~dilate(lumen, 1)]
            if wall_hu.size and np.median(wall_hu) > TISSUE_HU and hu[lumen].min() < AIRWAY_HU:
                airways |= walled
    return airways


def _is_small_and_central(piece: Region, midline: float, offset_mm: float, grid_mm: float) -> bool:
    columns = np.nonzero(piece)[1]
    small = columns.size * grid_mm**2 < MAX_AIRWAY_MM2
    return bool(small and abs(columns.mean() - midline) * grid_mm < offset_mm)


def _split_sides(piece: Region, midline: float) -> NDArray[np.bool_]:
    """(2, y, x): a piece's share of the right and left lung, which may touch at the front."""
    counts = piece.sum(axis=0)
    columns = np.arange(counts.size)
    right_share = counts[columns < midline].sum() / counts.sum()
    if min(right_share, 1 - right_share) > MIN_SIDE_SHARE:
        near = np.flatnonzero(abs(columns - midline) <= counts.size / 10 + 1)
        on_right = columns < near[counts[near].argmin()]
    else:
        on_right = np.full(counts.size, right_share > 0.5)
    return np.stack([piece & on_right, piece & ~on_right])
