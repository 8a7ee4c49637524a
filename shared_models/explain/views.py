"""The pictures on a case's page, each a JPEG, in order from the head down."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from shared_models.ct.scan import Mask, Scan
from shared_models.explain.drawing import AREA_COLOUR, MASK_COLOUR, as_jpeg, close_up, tile
from shared_models.explain.heat import Heat
from shared_models.preprocess.slices import Slices, evenly

SLICE_PX = 480


@dataclass(frozen=True)
class HeatView:
    """A slice that KDBBN read."""

    name: str
    outlined: bytes
    heated: bytes


@dataclass(frozen=True)
class SwinView:
    """A slice that I-VISTA's Swin branch read."""

    name: str
    close_up: bytes
    share: float


def heat_views(source: Slices, mask: Mask | None, heat: Heat) -> list[HeatView]:
    """Each whole slice twice: with the high-risk area and the mask, and under the heat map."""
    views = []
    for index, levels, area in zip(heat.slices, heat.levels, heat.high_risk, strict=True):
        outlines = [(area, AREA_COLOUR)]
        if mask and index in mask.slices:
            outlines.append((mask.voxels[mask.slices.index(index)], MASK_COLOUR))
        name = _name(source, index)
        draw = partial(tile, name, source.grey([index])[0], source.pixel_mm, side_px=SLICE_PX)
        views.append(HeatView(name, as_jpeg(draw(outlines)), as_jpeg(draw(heat=levels))))
    return views[::-1]


def swin_views(source: Slices, mask: Mask, patch_shares: Sequence[float | None]) -> list[SwinView]:
    """The lesion on each slice that has a share. Patches are spread evenly over the mask."""
    views = []
    places = evenly(range(len(mask.slices)), len(patch_shares))
    for at, share in zip(places, patch_shares, strict=True):
        if share is not None:
            name = _name(source, mask.slices[at])
            views.append(SwinView(name, as_jpeg(close_up(name, source, mask, at)), share))
    return views[::-1]


def _name(source: Slices, index: int) -> str:
    """Counted from the head, as in a sheet's `slices` column."""
    image = source.image
    return f"slice {image.shape[0] - index}" if isinstance(image, Scan) else "picture"
