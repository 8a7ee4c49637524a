"""A lesion's slices, whether from a scan or a picture, each decoded once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shared_models.ct.scan import Picture, Scan
from shared_models.preprocess.boxes import Box, PixelMm
from shared_models.preprocess.lung_rules import find_body
from shared_models.preprocess.window import estimate_hu, lung_window

BODY_WIDTH_MM = 340.0
"""A typical adult's, which gives a picture its scale."""
FIELD_MM = (250.0, 700.0)
"""The range of widths that a picture of a chest may show."""


class Slices:
    """Gives (len(slices), y, x) arrays. A picture's HU and pixel size are estimates."""

    def __init__(self, image: Scan | Picture) -> None:
        self.image = image
        self._hu: dict[int, NDArray[np.float32]] = {}
        if isinstance(image, Picture):
            self._hu[0] = estimate_hu(image.grey)
            self.pixel_mm = _estimate_pixel_mm(self._hu[0])
        else:
            self.pixel_mm = image.pixel_mm

    def hu(self, slices: Sequence[int]) -> NDArray[np.float32]:
        """Hounsfield units."""
        missing = sorted(set(slices) - set(self._hu))
        if missing and isinstance(self.image, Scan):
            self._hu.update(zip(missing, self.image.read_hu(missing), strict=True))
        return np.stack([self._hu[index] for index in slices])

    def grey(self, slices: Sequence[int]) -> NDArray[np.uint8]:
        """The lung window; for a picture, its own."""
        if isinstance(self.image, Picture):
            return np.stack([self.image.grey for _ in slices])
        return lung_window(self.hu(slices))


def evenly(items: Sequence[int], at_most: int) -> list[int]:
    """The middle item of each of `at_most` equal runs, or all of them if they are fewer."""
    count = min(at_most, len(items))
    return [int(items[(2 * run + 1) * len(items) // (2 * count)]) for run in range(count)]


def _estimate_pixel_mm(hu: NDArray[np.float32]) -> PixelMm:
    width = hu.shape[1]
    body = Box.around(find_body(hu, FIELD_MM[0] * 2 / width))
    size_mm = float(np.clip(BODY_WIDTH_MM * width / (body.right - body.left), *FIELD_MM)) / width
    return size_mm, size_mm
