"""A case's picture: its mask and lungs drawn on its CT, beside what the models will read."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from scipy import ndimage
from skimage.segmentation import find_boundaries

from shared_models.ct.scan import Lesion, Mask, Scan
from shared_models.preprocess.boxes import Box, PixelMm, resize, resize_mask
from shared_models.preprocess.extractors import EXTRACTORS
from shared_models.preprocess.lungs import segment
from shared_models.preprocess.slices import Slices, evenly
from shared_models.study.preprocessing import Preprocess

TILE_PX = 160
SIZE_PX = ((2 + len(EXTRACTORS)) * TILE_PX, 2 * TILE_PX)
MASK_COLOUR, LUNG_COLOUR = "#ff5a14", "#14a0ff"
CLOSE_UP_MARGIN_MM = 12.0
SURROUNDINGS_PX = 4
Outlines = Sequence[tuple[NDArray[np.bool_], str]]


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
    page.paste(_tile("CT", grey, source.pixel_mm, outlines, side_px=2 * TILE_PX))
    upper = _close_ups(source, mask, widest) if mask else []
    for name, key in (("Swin patch", "patches"), ("CAE input", "lung_slices")):
        if key in inputs:
            upper.append(_tile(name, inputs[key][len(inputs[key]) // 2]))
    lower = []
    if "extracts" in inputs:
        images = inputs["extracts"][np.abs(inputs["extract_slices"] - index).argmin()]
        lower = [_tile(name, image) for name, image in zip(EXTRACTORS, images, strict=True)]
    for row, tiles in enumerate((upper, lower)):
        for column, tile in enumerate(tiles, start=2):
            page.paste(tile, (column * TILE_PX, row * TILE_PX))
    measures = {"lung_share": None if lungs is None else float(lungs.mean())}
    if isinstance(lesion.image, Scan):
        measures["pixel_mm"] = max(source.pixel_mm)
    comment = asdict(_measure(source, mask, widest, lungs) if mask else Measures()) | measures
    content = io.BytesIO()
    page.save(content, "JPEG", quality=85, subsampling=0, comment=json.dumps(comment))
    return content.getvalue()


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


def _close_ups(source: Slices, mask: Mask, widest: int) -> list[Image.Image]:
    """The mask's two ends as well as its middle: a shift by a slice or two shows at the ends."""
    rows, columns = (round(CLOSE_UP_MARGIN_MM / size_mm) for size_mm in source.pixel_mm)
    box = Box.around(mask.voxels, (rows, columns))
    return [
        _tile(
            name,
            box.cut(source.grey([mask.slices[at]])[0]),
            source.pixel_mm,
            [(box.cut(mask.voxels[at]), MASK_COLOUR)],
        )
        for name, at in (("lowest slice", 0), ("widest slice", widest), ("highest slice", -1))
    ]


def _tile(
    name: str,
    grey: NDArray[np.uint8],
    pixel_mm: PixelMm = (1.0, 1.0),
    outlines: Outlines = (),
    *,
    side_px: int = TILE_PX,
) -> Image.Image:
    """A (y, x) image in true proportions, with its name in the corner."""
    extent_mm = np.multiply(grey.shape, pixel_mm)
    shape = tuple(max(1, round(mm / extent_mm.max() * (side_px - 2))) for mm in extent_mm)
    image = Image.fromarray(resize(grey, shape)).convert("RGB")
    for region, colour in outlines:
        edge = find_boundaries(resize_mask(region, shape), mode="outer")
        image.paste(colour, mask=Image.fromarray(edge))
    tile = Image.new("RGB", (side_px, side_px))
    tile.paste(image, ((side_px - image.width) // 2, (side_px - image.height) // 2))
    pen = ImageDraw.Draw(tile)
    pen.rectangle(pen.textbbox((2, 1), f" {name} ", font_size=12), fill="black")
    pen.text((2, 1), f" {name} ", fill="white", font_size=12)
    return tile
