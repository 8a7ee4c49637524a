"""Drawing CT slices in true proportions, with outlines and heat on them."""

import io
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps
from skimage.segmentation import find_boundaries

from shared_models.ct.scan import Mask
from shared_models.preprocess.boxes import Box, PixelMm, resize, resize_mask
from shared_models.preprocess.slices import Slices

TILE_PX = 160
MASK_COLOUR, LUNG_COLOUR, AREA_COLOUR = "#ff5a14", "#14a0ff", "#00c850"
HEAT_COLOURS = ((40, 10, 120), (200, 40, 130), (255, 235, 60))
"""From the coldest to the hottest."""
HEAT_OPACITY = 0.55
"""At the hottest. Where there is no heat, the CT is left as it is."""
CLOSE_UP_MARGIN_MM = 12.0
Outlines = Sequence[tuple[NDArray[np.bool_], str]]


def tile(
    name: str,
    grey: NDArray[np.uint8],
    pixel_mm: PixelMm = (1.0, 1.0),
    outlines: Outlines = (),
    *,
    heat: NDArray[np.float32] | None = None,
    side_px: int = TILE_PX,
) -> Image.Image:
    """A square that holds a (y, x) image, with its name in the corner. `heat` runs from 0 to 1."""
    extent_mm = np.multiply(grey.shape, pixel_mm)
    shape = tuple(max(1, round(mm / extent_mm.max() * (side_px - 2))) for mm in extent_mm)
    image = Image.fromarray(resize(grey, shape)).convert("RGB")
    if heat is not None:
        _tint(image, Image.fromarray(resize((255 * heat).astype(np.uint8), shape)))
    for region, colour in outlines:
        edge = find_boundaries(resize_mask(region, shape), mode="outer")
        image.paste(colour, mask=Image.fromarray(edge))
    square = Image.new("RGB", (side_px, side_px))
    square.paste(image, ((side_px - image.width) // 2, (side_px - image.height) // 2))
    pen = ImageDraw.Draw(square)
    pen.rectangle(pen.textbbox((2, 1), f" {name} ", font_size=12), fill="black")
    pen.text((2, 1), f" {name} ", fill="white", font_size=12)
    return square


def close_up(name: str, source: Slices, mask: Mask, at: int) -> Image.Image:
    """The lesion and its outline on the mask's slice number `at`."""
    rows, columns = (round(CLOSE_UP_MARGIN_MM / size_mm) for size_mm in source.pixel_mm)
    box = Box.around(mask.voxels, (rows, columns))
    grey = source.grey([mask.slices[at]])[0]
    return tile(name, box.cut(grey), source.pixel_mm, [(box.cut(mask.voxels[at]), MASK_COLOUR)])


def as_jpeg(image: Image.Image, comment: str = "") -> bytes:
    """Colour keeps its full resolution, since outlines are one pixel wide."""
    content = io.BytesIO()
    image.save(content, "JPEG", quality=85, subsampling=0, comment=comment)
    return content.getvalue()


def _tint(image: Image.Image, levels: Image.Image) -> None:
    cold, warm, hot = HEAT_COLOURS
    colours = ImageOps.colorize(levels, black=cold, mid=warm, white=hot)
    image.paste(colours, mask=levels.point(lambda level: round(HEAT_OPACITY * level)))
