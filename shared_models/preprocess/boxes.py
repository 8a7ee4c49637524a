"""Rectangles in a slice, and resampling what is in them."""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixel = TypeVar("Pixel", np.uint8, np.float32)
PixelMm = tuple[float, float]
"""(y, x)"""


class Box(NamedTuple):
    """Rows `top` up to but without `bottom`; columns `left` up to but without `right`."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def whole(cls, image: np.ndarray) -> "Box":
        """All of an (..., y, x) image."""
        return cls(0, 0, *image.shape[-2:])

    @classmethod
    def around(cls, mask: NDArray[np.bool_], margin: tuple[int, int] = (0, 0)) -> "Box":
        """The bounds of an (..., y, x) mask plus a (y, x) margin in pixels, within the image.

        An empty mask gives the whole image.
        """
        height, width = mask.shape[-2:]
        stack = mask.reshape(-1, height, width)
        rows, columns = (np.flatnonzero(stack.any(axis=(0, axis))) for axis in (2, 1))
        if not rows.size:
            return cls.whole(mask)
        return cls(
            max(int(rows[0]) - margin[0], 0),
            max(int(columns[0]) - margin[1], 0),
            min(int(rows[-1]) + 1 + margin[0], height),
            min(int(columns[-1]) + 1 + margin[1], width),
        )

    def cut(self, image: np.ndarray) -> np.ndarray:
        """A view of this part of an (..., y, x) image."""
        return image[..., self.top : self.bottom, self.left : self.right]


def square_around(mask: NDArray[np.bool_], pixel_mm: PixelMm) -> Box:
    """A box around a (y, x) mask that is square in millimetres, as far as the image allows."""
    box = Box.around(mask)
    side_mm = 1.04 * max((box.bottom - box.top) * pixel_mm[0], (box.right - box.left) * pixel_mm[1])
    height, width = np.minimum(np.ceil(side_mm / np.array(pixel_mm)), mask.shape).astype(int)
    top = np.clip((box.top + box.bottom - height) // 2, 0, mask.shape[0] - height)
    left = np.clip((box.left + box.right - width) // 2, 0, mask.shape[1] - width)
    return Box(int(top), int(left), int(top + height), int(left + width))


def resize(
    image: NDArray[Pixel],
    shape: tuple[int, ...],
    region: tuple[float, float, float, float] | None = None,
) -> NDArray[Pixel]:
    """Resample a (y, x) image, or its (top, left, bottom, right) region: linear, anti-aliased."""
    top, left, bottom, right = region or Box.whole(image)
    picture = Image.fromarray(image).resize(
        (shape[1], shape[0]), Image.Resampling.BILINEAR, (left, top, right, bottom)
    )
    return np.array(picture)


def resize_mask(
    mask: NDArray[np.bool_], shape: tuple[int, ...], region: Box | None = None
) -> NDArray[np.bool_]:
    """The pixels of the new grid that are mostly inside the mask."""
    return resize(mask * np.uint8(255), shape, region) > 127
