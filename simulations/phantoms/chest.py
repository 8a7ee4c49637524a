"""A slab of a chest round its nodules, in LPS millimetres: x to the left, y to the back."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import distance_transform_edt

from simulations.phantoms.nodules import MAX_REACH, Nodule, paint_nodule
from simulations.phantoms.scanners import Scanner, acquire

AIR_HU, FAT_HU, MUSCLE_HU, BLOOD_HU, COUCH_HU, MARROW_HU, BONE_HU = (
    -1000,
    -100,
    45,
    55,
    150,
    250,
    700,
)
MIN_SLICES = 8
VESSELS_PER_LUNG = 14
Plane = NDArray[np.float32]


@dataclass(frozen=True, kw_only=True, eq=False)
class Chest:
    """Slices run from feet to head, rows from front to back, columns from right to left."""

    hu: NDArray[np.int16]
    """(z, y, x)"""
    masks: tuple[NDArray[np.bool_], ...]
    """One (z, y, x) for each nodule."""
    origin_mm: tuple[float, float, float]
    """(x, y, z) of the first voxel's centre."""


def make_chest(nodules: Sequence[Nodule], scanner: Scanner, rng: np.random.Generator) -> Chest:
    """A chest with one or two nodules, never in the same lung, as `scanner` sees it."""
    widest_mm = max(nodule.diameter_mm for nodule in nodules)
    slices = max(MIN_SLICES, int(np.ceil(1.1 * widest_mm / scanner.thickness_mm)) + 2)
    z_mm = _centred(slices, scanner.thickness_mm)[:, None, None]
    x_mm = _centred(scanner.size, scanner.pixel_mm)
    y_mm = x_mm[:, None]
    plane, lungs = _cross_section(y_mm, x_mm, rng)
    hu = np.repeat(plane[None], slices, axis=0)
    for lung in lungs:
        _paint_vessels(hu, lung, z_mm, x_mm, rng)
    masks = []
    for nodule, side in zip(nodules, rng.permutation(2), strict=False):
        depth_mm = distance_transform_edt(lungs[side]) * scanner.pixel_mm
        reach_mm = MAX_REACH * nodule.diameter_mm / 2
        row, column = rng.choice(np.argwhere(depth_mm >= min(reach_mm + 3, depth_mm.max())))
        y, x = y_mm - x_mm[row], x_mm - x_mm[column]
        z = z_mm - float(rng.uniform(-0.5, 0.5)) * scanner.thickness_mm
        near = np.s_[:, _within(y, reach_mm + 3), _within(x, reach_mm + 3)]
        mask = np.zeros(hu.shape, bool)
        mask[near] = paint_nodule(hu[near], nodule, (z, y[near[1]], x[near[2]]), rng)
        masks.append(mask)
    corner_mm = -(scanner.size - 1) / 2 * scanner.pixel_mm
    return Chest(
        hu=acquire(hu, scanner, rng),
        masks=tuple(masks),
        origin_mm=(corner_mm, corner_mm, float(rng.integers(-250, -100))),
    )


def _centred(count: int, step_mm: float) -> Plane:
    return ((np.arange(count) - (count - 1) / 2) * step_mm).astype(np.float32)


def _within(offsets_mm: Plane, reach_mm: float) -> slice:
    near = np.flatnonzero(np.abs(offsets_mm) <= reach_mm)
    return slice(near[0], near[-1] + 1)


def _cross_section(
    y_mm: Plane, x_mm: Plane, rng: np.random.Generator
) -> tuple[Plane, list[NDArray[np.bool_]]]:
    """One patient's anatomy in HU, and the two lungs. Lengths are those of an average build."""
    y = (y_mm - rng.uniform(-4, 4)) / rng.uniform(0.92, 1.05)
    x = (x_mm - rng.uniform(-4, 4)) / rng.uniform(0.92, 1.02)

    def oval(y0: float, x0: float, half_y: float, half_x: float) -> NDArray[np.bool_]:
        return ((y - y0) / half_y) ** 2 + ((x - x0) / half_x) ** 2 <= 1

    hu = np.full((len(y), len(x)), AIR_HU, np.float32)
    couch_y = 120 - x**2 / 900
    hu[(np.abs(y - couch_y) < 2.5) & (np.abs(x) < 120)] = COUCH_HU
    hu[oval(0, 0, rng.uniform(98, 104), 128)] = FAT_HU
    hu[oval(0, 0, 93, 121)] = MUSCLE_HU
    ribs = np.cos(14 * np.arctan2(np.abs(x), y) + rng.uniform(0, 7)) > 0.2
    hu[oval(0, 0, 88, 116) & ~oval(0, 0, 83, 111) & ribs] = BONE_HU
    heart = oval(-28, rng.uniform(6, 14), rng.uniform(32, 40), rng.uniform(30, 38))
    aorta = oval(30, 17, 11, 11)
    cavity = oval(0, 0, 80, 108) & ~heart & ~aorta & ~oval(58, 0, 30, 22)
    lungs = [cavity & oval(2, side * 62, 84, 51) for side in (-1, 1)]
    hu[lungs[0] | lungs[1]] = rng.uniform(-880, -820)
    hu[heart | aorta] = BLOOD_HU
    hu[oval(54, 0, 16, 17) | oval(80, 0, 12, 4)] = BONE_HU
    hu[oval(54, 0, 13, 14)] = MARROW_HU
    return hu, lungs


def _paint_vessels(
    hu: Plane, lung: NDArray[np.bool_], z_mm: Plane, axis_mm: Plane, rng: np.random.Generator
) -> None:
    """Thin straight tubes that cross the slab at a slant."""
    for row, column in rng.choice(np.argwhere(lung), VESSELS_PER_LUNG):
        slope_y, slope_x = rng.uniform(-0.6, 0.6, 2).tolist()
        radius_mm = float(rng.uniform(0.8, 1.6))
        y, x = axis_mm - axis_mm[row], axis_mm - axis_mm[column]
        rows, columns = _within(y, 16), _within(x, 16)
        squared_mm2 = (y[rows, None] - slope_y * z_mm) ** 2 + (x[columns] - slope_x * z_mm) ** 2
        share = 0.7 * np.exp(-squared_mm2 / (2 * radius_mm**2)) * lung[rows, columns]
        hu[:, rows, columns] += share * (BLOOD_HU - hu[:, rows, columns])
