"""KDBBN's segmentation unit: six images from one 8-bit slice."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from shared_models.preprocess.boxes import Box, PixelMm, resize, resize_mask, square_around
from shared_models.preprocess.crf import Kernels, dense_crf
from shared_models.preprocess.crop import fixed_crops, quantile_crops
from shared_models.preprocess.morphology import (
    Region,
    convex_hull,
    dilate,
    erode,
    fill_holes,
    large_pieces,
)
from shared_models.study.preprocessing import Preprocess

EXTRACTORS = ("CRF", "SROI black", "SROI white", "crop 1", "crop 2", "crop 3")
PLEURA_MM = 3.0
"""Added around the cavity, since the CRF takes the rim of a pleural tumour for chest wall."""
DOUBT_SHARE = 0.015
"""The CRF may move the outline by this share of the image's side, either way."""
DOUBTFUL, CERTAIN = 0.7, 1 - 1e-5
"""The segmenter's credit near its outline, and elsewhere, where no message outweighs it."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Extracts:
    """What the extractors make of one slice."""

    images: NDArray[np.uint8]
    """(6, size, size), in the order of `EXTRACTORS`."""
    boxes: tuple[Box, ...]
    """The part of the slice that each image shows."""
    uncropped: tuple[bool, ...]
    """For each crop extractor, whether it kept the whole slice."""


def extract(
    grey: NDArray[np.uint8], lungs: Region, pixel_mm: PixelMm, settings: Preprocess
) -> Extracts:
    """Run all six extractors on a (y, x) slice. Without lungs, the CRF image is the whole slice."""
    shape, whole = (settings.extract_size, settings.extract_size), Box.whole(grey)

    def framed(region: Region) -> tuple[Box, NDArray[np.uint8], Region]:
        box = square_around(region, pixel_mm) if settings.extract_zoom else whole
        return box, resize(grey, shape, box), resize_mask(region, shape, box)

    body = sroi(grey)
    if not lungs.any():
        lungs = np.ones_like(lungs)
    elif settings.crf_region == "cavity":
        lungs = dilate(chest_cavity(lungs, body), PLEURA_MM / min(pixel_mm))
    crf_box, image, rough = framed(lungs)
    images = [image * refine(image, rough)]
    body_box, image, inside = framed(body)
    images += [np.where(inside, image, np.uint8(background)) for background in (0, 255)]
    fixed = settings.crop_rule == "fixed"
    crops = fixed_crops(grey) if fixed else quantile_crops(grey, Box.around(lungs))
    images += [resize(grey, shape, crop) for crop in crops]
    return Extracts(
        images=np.stack(images),
        boxes=(crf_box, body_box, body_box, *crops),
        uncropped=tuple(crop == whole for crop in crops),
    )


def sroi(grey: NDArray[np.uint8]) -> Region:
    """The simple ROI: dilate, erode, threshold at the mean, and fill the largest contour."""
    smooth = ndimage.grey_closing(grey, size=3)
    return large_pieces(fill_holes(smooth >= smooth.mean()), 1.0)


def chest_cavity(lungs: Region, body: Region) -> Region:
    """The lungs and all between them, where a mass can't be told from the mediastinum.

    Each lung's mirror image stands in for whatever a tumour has replaced of the other.
    """
    outline = convex_hull(body | lungs)
    counts = outline.sum(axis=0)
    columns = np.arange(counts.size)
    opposite = round(2 * (counts @ columns) / counts.sum()) - columns
    mirrored = lungs[:, opposite % counts.size] & (opposite >= 0) & (opposite < counts.size)
    return convex_hull(lungs | (mirrored & outline))


def refine(grey: NDArray[np.uint8], rough: Region) -> Region:
    """Move a rough outline on to the image's edges with the dense CRF."""
    doubt_px = DOUBT_SHARE * len(grey)
    near_outline = dilate(rough, doubt_px) & ~erode(rough, doubt_px)
    credit = np.where(near_outline, np.float32(DOUBTFUL), np.float32(CERTAIN))
    return dense_crf(grey, np.where(rough, credit, 1 - credit), Kernels()) > 0.5
