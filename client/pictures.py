"""A case's picture: its mask and lungs drawn on its CT, beside what the models will read."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from shared_models.ct.scan import Lesion, Mask, Scan
from shared_models.explain.drawing import LUNG_COLOUR, MASK_COLOUR, TILE_PX, as_jpeg, close_up, tile
from shared_models.preprocess.boxes import Box
from shared_models.preprocess.extractors import EXTRACTORS
from shared_models.preprocess.lungs import segment
from shared_models.preprocess.slices import Slices, evenly
from shared_models.study.preprocessing import Preprocess

SIZE_PX = ((2 + len(EXTRACTORS)) * TILE_PX, 2 * TILE_PX)
SURROUNDINGS_PX = 4


@dataclass(frozen=True, kw_only=True)
class Measures:
    """Figures of the drawn slice by which odd cases are found. None where one doesn't apply."""

    lung_share: float | None = None
    """Of the slice's area."""
    pixel_mm: float | None = None
    diameter_mm: float | None = None
    """Of the circle with the mask's area."""
    mean_hu: float | None = None
    contrast_hu: float | None = None
    """The mask's mean less the darker quartile of its surroundings."""
    share_in_lungs: float | None = None
    pieces: int | None = None
    """Of the whole mask, in three dimensions."""


def draw_case(
    lesion: Lesion,
    inputs: Mapping[str, np.ndarray],
    settings: Preprocess,
    *,
    unet: Path | None = None,
) -> bytes:
    """A JPEG with the case's `Measures` as its comment, so that one write stores both."""
    source, mask = Slices(lesion.image), lesion.mask
    widest = int(mask.voxels.sum(axis=(1, 2)).argmax()) if mask else 0
    index = mask.slices[widest] if mask else evenly(inputs["extract_slices"].tolist(), 1)[0]
    grey = source.grey([index])[0]
    lungs = None
    if settings.field == "chest":
        lungs = segment(source.hu([index]), source.pixel_mm, settings, unet)[0]
    outlines = [] if lungs is None else [(lungs, LUNG_COLOUR)]
    outlines += [(mask.voxels[widest], MASK_COLOUR)] if mask else []
    page = Image.new("RGB", SIZE_PX)
    page.paste(tile("CT", grey, source.pixel_mm, outlines, side_px=2 * TILE_PX))
    # The mask's two ends as well as its middle: a shift by a slice or two shows at the ends.
    views = {"lowest slice": 0, "widest slice": widest, "highest slice": -1}
    upper = [close_up(name, source, mask, at) for name, at in views.items()] if mask else []
    for name, key in (("Swin patch", "patches"), ("CAE input", "lung_slices")):
        if key in inputs:
            upper.append(tile(name, inputs[key][len(inputs[key]) // 2]))
    lower = []
    if "extracts" in inputs:
        images = inputs["extracts"][np.abs(inputs["extract_slices"] - index).argmin()]
        lower = [tile(name, image) for name, image in zip(EXTRACTORS, images, strict=True)]
    for row, tiles in enumerate((upper, lower)):
        for column, square in enumerate(tiles, start=2):
            page.paste(square, (column * TILE_PX, row * TILE_PX))
    measures = {"lung_share": None if lungs is None else float(lungs.mean())}
    if isinstance(lesion.image, Scan):
        measures["pixel_mm"] = max(source.pixel_mm)
    comment = asdict(_measure(source, mask, widest, lungs) if mask else Measures()) | measures
    return as_jpeg(page, json.dumps(comment))


def read_measures(picture: Path) -> Measures:
    """What `draw_case` stored; nothing, if an image editor has since dropped it."""
    try:
        with Image.open(picture) as image:
            return Measures(**json.loads(image.info["comment"]))
    except (OSError, KeyError, TypeError, ValueError):
        return Measures()


def _measure(source: Slices, mask: Mask, widest: int, lungs: NDArray[np.bool_] | None) -> Measures:
    hu, inside = source.hu([mask.slices[widest]])[0], mask.voxels[widest]
    around = ndimage.binary_dilation(inside, iterations=SURROUNDINGS_PX) & ~inside
    mean_hu = float(hu[inside].mean())
    # An empty slice stands wherever the mask skips some, so that the two sides don't touch.
    gaps = np.flatnonzero(np.diff(mask.slices) > 1) + 1
    voxels = np.insert(Box.around(mask.voxels).cut(mask.voxels), gaps, False, axis=0)
    return Measures(
        diameter_mm=float(2 * np.sqrt(inside.sum() * np.prod(source.pixel_mm) / np.pi)),
        mean_hu=mean_hu,
        contrast_hu=mean_hu - float(np.percentile(hu[around], 25)) if around.any() else None,
        share_in_lungs=None if lungs is None else float(lungs[inside].mean()),
        pieces=int(ndimage.label(voxels, np.ones((3, 3, 3)))[1]),
    )
