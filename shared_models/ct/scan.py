"""Scans, pictures and lesions: what the readers give to preprocessing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

if TYPE_CHECKING:
    from shared_models.ct.dicom_frames import PlacedFrame

# A missing slice doubles a step, and a change of spacing lasts for four steps or more.
GAP_RATIO = 1.75
GAP_NEIGHBOURS = 3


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
    lone_slice_mm: float = 1.0
    """The thickness of a scan of one slice, which has no spacing to measure."""
    patient_id: str | None = field(default=None, repr=False)
    """The DICOM PatientID. Like the two UIDs, it must never be stored."""
    series_uid: str | None = field(default=None, repr=False)
    frame_of_reference_uid: str | None = field(default=None, repr=False)
    manufacturer: str = field(default="", repr=False)
    dicom_frames: Sequence["PlacedFrame"] = field(default=(), repr=False)
    """Where each slice is stored, if the scan is DICOM."""

    @cached_property
    def normal(self) -> NDArray[np.float64]:
        """(3,): the unit vector across the slices, towards the head."""
        return np.cross(self.x_direction, self.y_direction)

    @cached_property
    def heights_mm(self) -> NDArray[np.float64]:
        """(z,): each slice's place along `normal`, ascending."""
        return self.positions_mm @ self.normal

    @cached_property
    def gaps(self) -> NDArray[np.bool_]:
        """(z - 1,): whether slices are missing between each slice and the next."""
        return np.diff(self.heights_mm) > GAP_RATIO * self._usual_steps_mm

    @cached_property
    def slab_edges_mm(self) -> NDArray[np.float64]:
        """(z, 2): the heights between which each slice stands for the body. None covers a gap."""
        steps = np.where(self.gaps, self._usual_steps_mm, np.diff(self.heights_mm))
        steps = np.pad(steps, 1, mode="edge") if steps.size else np.full(2, self.lone_slice_mm)
        return self.heights_mm[:, None] + np.stack([-steps[:-1], steps[1:]], axis=1) / 2

    @property
    def thickness_mm(self) -> NDArray[np.float64]:
        """(z,): the depth of body that each slice stands for."""
        return np.diff(self.slab_edges_mm)[:, 0]

    @property
    def spacing_mm(self) -> tuple[float, float, float]:
        """(z, y, x), where z is the median over the slices."""
        return (float(np.median(self.thickness_mm)), *self.pixel_mm)

    @cached_property
    def _usual_steps_mm(self) -> NDArray[np.float64]:
        steps = np.diff(self.heights_mm)
        if not steps.size:
            return steps
        padded = np.pad(steps, GAP_NEIGHBOURS, mode="reflect")
        return np.median(sliding_window_view(padded, 2 * GAP_NEIGHBOURS + 1), axis=1)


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
