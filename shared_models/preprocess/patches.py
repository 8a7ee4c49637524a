"""Nodule patches for I-VISTA's Swin branch (section 2.3.1)."""

import math

import numpy as np
from numpy.typing import NDArray

from shared_models.preprocess.boxes import Box, PixelMm, resize
from shared_models.preprocess.window import nodule_window
from shared_models.study.preprocessing import Preprocess


def nodule_patches(
    hu: NDArray[np.float32],
    voxels: NDArray[np.bool_],
    nodule: Box,
    pixel_mm: PixelMm,
    settings: Preprocess,
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Canvases of the image and of the mask, from (n, y, x) slices, centred on `nodule`."""
    size = settings.patch_size
    offsets_mm = abs(np.arange(size) - (size - 1) / 2) * settings.patch_pixel_mm
    rows, columns = (
        offsets_mm <= extent * mm / 2 + settings.patch_context_mm + settings.patch_pixel_mm / 2
        for extent, mm in zip(nodule.cut(voxels).shape[1:], pixel_mm, strict=True)
    )
    patches = _on_canvas(nodule_window(hu), nodule, pixel_mm, settings)
    masks = _on_canvas(voxels * np.uint8(255), nodule, pixel_mm, settings)
    kept = np.outer(rows, columns)
    return patches * kept, masks * kept


def _on_canvas(
    images: NDArray[np.uint8], nodule: Box, pixel_mm: PixelMm, settings: Preprocess
) -> NDArray[np.uint8]:
    half_y, half_x = (settings.patch_size * settings.patch_pixel_mm / 2 / mm for mm in pixel_mm)
    pad = math.ceil(max(half_y, half_x))
    y, x = pad + (nodule.top + nodule.bottom) / 2, pad + (nodule.left + nodule.right) / 2
    region = (y - half_y, x - half_x, y + half_y, x + half_x)
    shape = (settings.patch_size, settings.patch_size)
    return np.stack([resize(np.pad(image, pad), shape, region) for image in images])
