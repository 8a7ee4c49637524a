"""The sites' scanners, and what each does to an image."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter


@dataclass(frozen=True, kw_only=True)
class Scanner:
    """How a site acquires and stores its scans."""

    maker: str
    kernel: str
    size: int
    """Rows, and columns."""
    pixel_mm: float
    thickness_mm: float
    blur_mm: float
    noise_hu: float
    intercept_hu: int
    head_first_files: bool
    """The files are numbered from the head down."""
    prone_storage: bool
    """Rows and columns are both stored in reverse."""


SCANNERS = (
    Scanner(
        maker="Synthetic maker A",
        kernel="STANDARD",
        size=160,
        pixel_mm=1.75,
        thickness_mm=3.0,
        blur_mm=0.8,
        noise_hu=20,
        intercept_hu=-1024,
        head_first_files=False,
        prone_storage=False,
    ),
    Scanner(
        maker="Synthetic maker B",
        kernel="SHARP",
        size=176,
        pixel_mm=1.6,
        thickness_mm=2.5,
        blur_mm=0.5,
        noise_hu=35,
        intercept_hu=0,
        head_first_files=True,
        prone_storage=False,
    ),
    Scanner(
        maker="Synthetic maker C",
        kernel="SOFT",
        size=144,
        pixel_mm=1.95,
        thickness_mm=4.0,
        blur_mm=1.1,
        noise_hu=12,
        intercept_hu=-1000,
        head_first_files=True,
        prone_storage=True,
    ),
)


def acquire(
    hu: NDArray[np.float32], scanner: Scanner, rng: np.random.Generator
) -> NDArray[np.int16]:
    """The scanner's blurred and noisy view of `hu` (z, y, x)."""
    blurred = gaussian_filter(hu, scanner.blur_mm / scanner.pixel_mm, axes=(1, 2))
    noise = scanner.noise_hu * rng.standard_normal(hu.shape, dtype=np.float32)
    return np.rint(np.maximum(blurred + noise, -1024)).astype(np.int16)
