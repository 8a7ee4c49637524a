"""What a radiologist reads from a nodule beside its texture: size, outline, density, surroundings.

Outlines are measured within the slices, so that they mean the same at any slice thickness.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from shared_models.preprocess.boxes import Box, PixelMm

SHAPE_NAMES = (
    "log_volume_mm3",
    "log_area_mm2",
    "log_diameter_mm",
    "log_short_axis_mm",
    "roundness",
    "solidity",
    "circularity",
    "hu_10th",
    "hu_50th",
    "hu_90th",
    "calcified_share",
    "root_calcified_share",
    "ground_glass_share",
    "rim_hu",
    "surround_hu",
    "edge_sharpness",
)
CALCIUM_HU, GROUND_GLASS_HU = 200, -400
RIM_MM, SURROUND_MM = 2.0, 6.0
LEAST_CONTRAST_HU = 50.0
# The middles of a pixel's sides: even one pixel then has an outline with an area.
PIXEL_SIDES = np.array([[-0.5, 0], [0.5, 0], [0, -0.5], [0, 0.5]])
OUTLINE_SMOOTHING_PIXELS = 0.7


def diameter_mm(voxels: NDArray[np.bool_], pixel_mm: PixelMm) -> float:
    """The longest line across the largest of (slices, y, x)."""
    return _diameter_mm(ConvexHull(_points_mm(_largest_slice(voxels), pixel_mm)))


def shape_features(
    hu: NDArray[np.float64],
    voxels: NDArray[np.bool_],
    pixel_mm: PixelMm,
    thickness_mm: NDArray[np.float64],
) -> list[float]:
    """`SHAPE_NAMES` of a nodule in (slices, y, x), each slice of which holds some of it."""
    pixel_mm2, largest = pixel_mm[0] * pixel_mm[1], _largest_slice(voxels)
    area_mm2, points_mm = largest.sum() * pixel_mm2, _points_mm(largest, pixel_mm)
    hull = ConvexHull(points_mm)
    short_mm, long_mm = 4 * np.sqrt(np.linalg.eigvalsh(np.cov(points_mm.T)))
    sigmas = OUTLINE_SMOOTHING_PIXELS * max(pixel_mm) / np.array(pixel_mm)
    smooth = ndimage.gaussian_filter(np.pad(largest, math.ceil(5 * sigmas.max())) * 1.0, sigmas)
    perimeter_mm = np.hypot(*np.gradient(smooth, *pixel_mm)).sum() * pixel_mm2
    outline = [
        np.log(voxels.sum((1, 2)) @ thickness_mm * pixel_mm2),
        *np.log([area_mm2, _diameter_mm(hull), short_mm]),
        short_mm / long_mm,
        area_mm2 / hull.volume,
        4 * np.pi * area_mm2 / perimeter_mm**2,
    ]
    return [float(value) for value in (*outline, *_densities(hu, voxels, pixel_mm))]


def _densities(
    hu: NDArray[np.float64], voxels: NDArray[np.bool_], pixel_mm: PixelMm
) -> list[float]:
    box = Box.around(
        voxels, (int(SURROUND_MM / pixel_mm[0]) + 1, int(SURROUND_MM / pixel_mm[1]) + 1)
    )
    hu, voxels = box.cut(hu), box.cut(voxels)
    inside = hu[voxels]
    away_mm = np.stack([ndimage.distance_transform_edt(~one, pixel_mm) for one in voxels])
    # A crop may end at the nodule's edge; its own density then stands for what can't be seen.
    rim, surround = (
        hu[ring] if ring.any() else inside
        for ring in (~voxels & (away_mm <= RIM_MM), (away_mm > RIM_MM) & (away_mm <= SURROUND_MM))
    )
    low, middle, high = np.percentile(inside, (10, 50, 90))
    calcified = (inside > CALCIUM_HU).mean()
    edge = voxels & ~ndimage.binary_erosion(voxels, np.ones((1, 3, 3)))
    steps = (ndimage.correlate1d(hu, [-0.5, 0, 0.5], axis) for axis in (1, 2))
    slope = np.hypot(*(step[edge] / mm for step, mm in zip(steps, pixel_mm, strict=True))).mean()
    return [
        *(low, middle, high, calcified, np.sqrt(calcified), (inside < GROUND_GLASS_HU).mean()),
        *(rim.mean(), surround.mean(), slope / max(high - np.median(surround), LEAST_CONTRAST_HU)),
    ]


def _largest_slice(voxels: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(voxels[voxels.sum((1, 2)).argmax()])


def _points_mm(region: NDArray[np.bool_], pixel_mm: PixelMm) -> NDArray[np.float64]:
    return np.asarray((np.argwhere(region)[:, None] + PIXEL_SIDES).reshape(-1, 2) * pixel_mm)


def _diameter_mm(hull: ConvexHull) -> float:
    return float(pdist(hull.points[hull.vertices]).max())
