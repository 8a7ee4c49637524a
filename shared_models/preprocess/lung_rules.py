"""The rule-based lung segmenter: one axial slice in HU, no weights."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from shared_models.preprocess.boxes import Box, PixelMm, resize, resize_mask
from shared_models.preprocess.morphology import (
    Region,
    closing,
    convex_hull,
    dilate,
    erode,
    fill_holes,
    large_pieces,
    opening,
    pieces,
)

GRID_MM = 1.5
"""Shapes are judged on square pixels no finer than this, which also averages noise away."""
MIN_FIELD_MM = 120.0
"""A narrower image can't show a lung within its chest wall."""
TISSUE_HU = -400.0
LUMEN_HU = -850.0
PURE_AIR_HU = -940.0
"""Lung holds blood, so it is denser than this; the room and the airways are not."""
COUCH_SHELL_MM = 7.0
MIN_LUNG_MM2 = 60.0
MAX_AIRWAY_MM2 = 900.0
TRACHEA_OFFSET_MM = 20.0
BRONCHUS_OFFSET_MM = 45.0
"""How far from the midline the centres of the trachea and of the main bronchi may lie."""
AIRWAY_WALL_MM = 3.0
MIN_WALLED_SHARE = 0.7
"""Of a lung's outline, the part along tissue; the field of view may cut the rest."""
VESSEL_RADIUS_MM = 5.0
NODULE_RADIUS_MM = 16.0
MAX_TUMOUR_MM = 80.0
MIN_DENT_DEPTH = 0.3
"""A dent's mean depth over its mouth's width: 0.39 for half a disc, far less for the heart."""


def segment_slice(hu: NDArray[np.float32], pixel_mm: PixelMm) -> Region:
    """The lungs of a (y, x) slice with their vessels and lesions, without the large airways."""
    field_mm = np.multiply(hu.shape, pixel_mm)
    if field_mm.max() < MIN_FIELD_MM:
        return np.zeros(hu.shape, bool)
    grid_mm = max(GRID_MM, min(pixel_mm))
    coarse = resize(hu, tuple(max(round(side / grid_mm), 1) for side in field_mm))
    body = find_body(coarse, grid_mm)
    box = Box.around(body, (2, 2))
    lungs = np.zeros(coarse.shape, bool)
    if body.any():
        box.cut(lungs)[:] = _lungs_in_body(box.cut(coarse), box.cut(body), grid_mm)
    # The coarse outline is right to a pixel; within that band the slice's own values decide.
    core, reach = (resize_mask(change(lungs, 1), hu.shape) for change in (erode, dilate))
    return core | (reach & (hu < TISSUE_HU))


def find_body(hu: NDArray[np.float32], grid_mm: float) -> Region:
    """The patient's tissue in a (y, x) slice, without couch, blanket or cables."""
    tissue = large_pieces(hu > TISSUE_HU, 0.3)
    return large_pieces(opening(tissue, COUCH_SHELL_MM / 2 / grid_mm), 0.15)


def _lungs_in_body(hu: NDArray[np.float32], body: Region, grid_mm: float) -> Region:
    outline = convex_hull(body)
    midline = float(np.nonzero(outline)[1].mean())
    air = _inner_air(hu, body, outline, grid_mm)
    air &= ~_airways(hu, air, midline, grid_mm)
    sides = np.zeros((2, *hu.shape), bool)
    for piece in pieces(air, MIN_LUNG_MM2 / grid_mm**2):
        if not _is_small_and_central(piece, midline, TRACHEA_OFFSET_MM, grid_mm):
            sides |= _split_sides(piece, midline)
    # One side at a time, so that no rule bridges the mediastinum.
    right, left = (_with_lesions(side, midline, grid_mm) for side in sides)
    return right | left


def _inner_air(hu: NDArray[np.float32], body: Region, outline: Region, grid_mm: float) -> Region:
    """Air inside the patient, even where the field of view cuts the chest wall away."""
    air = hu < TISSUE_HU
    enclosed = fill_holes(~air)
    near_body = dilate(body, 2)
    inner = np.zeros_like(air)
    for piece in pieces(air & outline, MIN_LUNG_MM2 / grid_mm**2):
        rim = dilate(fill_holes(piece), 1) & ~fill_holes(piece)
        walled = (rim & near_body & ~air).sum() >= MIN_WALLED_SHARE * rim.sum()
        if walled and (enclosed[piece].all() or _is_cut_lung(hu[piece], grid_mm)):
            inner |= piece
    return inner


def _is_cut_lung(hu: NDArray[np.float32], grid_mm: float) -> bool:
    """Tells a lung that opens to the outside from a fold of skin or the gap beside an arm."""
    return bool(hu.size * grid_mm**2 > 2 * MAX_AIRWAY_MM2 and np.median(hu) > PURE_AIR_HU)


def _airways(hu: NDArray[np.float32], air: Region, midline: float, grid_mm: float) -> Region:
    """Trachea and main bronchi, found by their lumen because their wall may be too thin to see."""
    airways = np.zeros_like(air)
    for lumen in pieces(air & (hu < LUMEN_HU), MIN_LUNG_MM2 / 2 / grid_mm**2):
        if _is_small_and_central(lumen, midline, BRONCHUS_OFFSET_MM, grid_mm):
            walled = dilate(lumen, max(AIRWAY_WALL_MM / grid_mm, 1.5))
            wall_hu = hu[walled & ~dilate(lumen, 1)]
            if wall_hu.size and np.median(wall_hu) > TISSUE_HU and hu[lumen].min() < PURE_AIR_HU:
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
    if 0.2 < right_share < 0.8:
        near = np.flatnonzero(abs(columns - midline) <= counts.size / 10 + 1)
        on_right = columns < near[counts[near].argmin()]
    else:
        on_right = np.full(counts.size, right_share > 0.5)
    return np.stack([piece & on_right, piece & ~on_right])


def _with_lesions(air: Region, midline: float, grid_mm: float) -> Region:
    """One lung's air, with the vessels and lesions in it and the dents that lesions make."""
    if not air.any():
        return air
    box = Box.around(air, (2, 2))
    lung = fill_holes(closing(box.cut(air), VESSEL_RADIUS_MM / grid_mm))
    hull = convex_hull(lung)
    medial = np.sign(midline - np.nonzero(air)[1].mean())
    filled = lung.copy()
    for dent in pieces(hull & ~lung, 6):
        if _faces_ribs(dent, hull, medial, grid_mm):
            filled |= dent
    # The mediastinal side is concave by nature, so only deep and narrow dents count there.
    rolled = closing(filled, NODULE_RADIUS_MM / grid_mm)
    for dent in pieces(rolled & ~filled, 6):
        mouth = (dent & dilate(~rolled, 1)).sum()
        if dent.sum() >= MIN_DENT_DEPTH * mouth**2:
            filled |= dent
    result = np.zeros_like(air)
    box.cut(result)[:] = filled
    return result


def _faces_ribs(dent: Region, hull: Region, medial: float, grid_mm: float) -> bool:
    """A healthy lung is convex along the ribs, so a dent there is a lesion."""
    mouth = np.argwhere(dent & dilate(~hull, 1))
    if not mouth.size or np.hypot(*np.ptp(mouth, axis=0)) * grid_mm > MAX_TUMOUR_MM:
        return False
    outward = mouth.mean(axis=0) - ndimage.center_of_mass(hull)
    return bool(outward[1] * medial < 0.25 * np.hypot(*outward))
