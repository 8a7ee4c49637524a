"""Scans, pictures and lesions: what the readers give to preprocessing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True, eq=False)
class Scan:
    """An axial CT volume in LPS millimetres, in one storage order whatever the file's was.

    Slices run from feet to head, rows from front to back, columns from right to left.
    """

    source: Path
    shape: tuple[int, int, int]
    """(z, y, x)"""
    positions_mm: NDArray[np.float64]
    """(z, 3): the centre of each slice's first voxel."""
    y_direction: NDArray[np.float64]
    """(3,): the unit vector along which the row index grows."""
    x_direction: NDArray[np.float64]
    """(3,): the unit vector along which the column index grows."""
    pixel_mm: tuple[float, float]
    """(y, x)"""
    read_hu: Callable[[Sequence[int]], NDArray[np.float32]]
    """Decodes just the given slices, as (len(slices), y, x). Padding reads as air."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Picture:
    """One slice from a PNG or JPEG: already in a lung window, and without geometry."""

    source: Path
    grey: NDArray[np.uint8]
    """(y, x)"""


@dataclass(frozen=True, kw_only=True, eq=False)
class Mask:
    """A lesion's voxels on its scan's own grid."""

    slices: tuple[int, ...]
    """The scan's slices that hold any of the lesion, ascending."""
    voxels: NDArray[np.bool_]
    """(len(slices), y, x)"""


@dataclass(frozen=True, kw_only=True, eq=False)
class Lesion:
    """What a row of the sheet points at."""

    image: Scan | Picture
    mask: Mask | None = None
    slices: tuple[int, ...] = ()
    """Ascending: the mask's slices, else the sheet's; (0,) for a picture; empty if unknown."""
