"""Hounsfield units to 8-bit grey, and an estimate of the way back."""

import numpy as np
from numpy.typing import NDArray
from skimage.filters import threshold_otsu

AIR_HU = -1000.0
SOFT_TISSUE_HU = 20.0
LUNG_WINDOW_HU = (-1350.0, 150.0)
"""Level -600, width 1500."""
NODULE_WINDOW_HU = (AIR_HU, 600.0)
"""Air is 0, like the canvas around a patch, and calcium stays brighter than solid tissue."""
BLACK = 8
"""Darker pixels may be a picture's corners, outside the scanner's field of view."""


def lung_window(hu: NDArray[np.floating]) -> NDArray[np.uint8]:
    """The grey levels in which lungs are read, for an array of any shape."""
    return _window(hu, *LUNG_WINDOW_HU)


def nodule_window(hu: NDArray[np.floating]) -> NDArray[np.uint8]:
    """The grey levels of I-VISTA's nodule patches, for an array of any shape."""
    return _window(hu, *NODULE_WINDOW_HU)


def estimate_hu(grey: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Rough HU of a (y, x) picture in an unknown window, from its levels of air and tissue.

    Good enough to find the lungs, and not for measuring anything.
    """
    if grey.min() == grey.max():
        return np.full(grey.shape, AIR_HU, np.float32)
    bright = grey > threshold_otsu(grey)
    dark = grey[~bright]
    lit = dark[dark > BLACK]
    # A window that starts at or above air leaves most of the dark pixels black.
    air = np.percentile(lit if 2 * lit.size > dark.size else dark, 15)
    hu_per_level = (SOFT_TISSUE_HU - AIR_HU) / (np.median(grey[bright]) - air)
    return np.maximum(AIR_HU + (grey - air) * hu_per_level, AIR_HU).astype(np.float32)


def _window(hu: NDArray[np.floating], low_hu: float, high_hu: float) -> NDArray[np.uint8]:
    return np.rint(np.clip((hu - low_hu) * (255 / (high_hu - low_hu)), 0, 255)).astype(np.uint8)
