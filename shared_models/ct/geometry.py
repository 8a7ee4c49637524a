"""Planes in LPS millimetres, and the one storage order that every scan and mask is put in."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shared_models.ct.limits import EXPORT_AGAIN
from shared_models.errors import InputError

Vector = NDArray[np.float64]

MIN_AXIAL_COSINE = 0.8  # 37 degrees; gantries tilt by up to 30
MAX_SKEW_COSINE = 0.01
MIN_SPACING_MM, MAX_SPACING_MM = 0.01, 50.0
MAX_POSITION_MM = 100_000.0
SAME_PLANE_PIXELS = 0.25
SAME_POSITION_MM = 0.05
JITTER_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Plane:
    """The grid of a slice, without its position."""

    shape: tuple[int, int]
    """(rows, columns)"""
    steps_mm: NDArray[np.float64]
    """(2, 3): from a voxel to the one in the next row, and to the one in the next column."""

    @cached_property
    def pixel_mm(self) -> tuple[float, float]:
        """(y, x)"""
        y, x = np.linalg.norm(self.steps_mm, axis=1)
        return float(y), float(x)

    @cached_property
    def directions(self) -> NDArray[np.float64]:
        """(2, 3): `steps_mm` as unit vectors."""
        return self.steps_mm / np.array(self.pixel_mm)[:, None]

    @cached_property
    def normal(self) -> Vector:
        """(3,): towards the head, for an upright axial plane."""
        return np.cross(self.directions[1], self.directions[0])

    @cached_property
    def is_axial(self) -> bool:
        """Whether this is a cross-section of the body, tilted or not."""
        return bool(abs(self.normal[2]) >= MIN_AXIAL_COSINE)

    @cached_property
    def upright(self) -> "Plane":
        """The same grid with rows from front to back and columns from right to left."""
        order, signs = self._turn
        shape = self.shape[order[0]], self.shape[order[1]]
        return Plane(shape, self.steps_mm[order] * signs[:, None])

    @cached_property
    def upright_corner_mm(self) -> Vector:
        """(3,): from the first voxel as stored to the first voxel of `upright`."""
        last = (np.array(self.upright.shape) - 1) * (self._turn[1] < 0)
        return -last @ self.upright.steps_mm

    def turn_upright(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """A view of (..., rows, columns) as stored, on the grid of `upright`."""
        order, signs = self._turn
        pixels = pixels.swapaxes(-1, -2) if order[0] else pixels
        return pixels[..., :: signs[0], :: signs[1]]

    def matches(self, other: "Plane") -> bool:
        """Whether the two differ only by rounding, even at the far corner."""
        if self is other:
            return True
        drift_mm = np.abs(self.steps_mm - other.steps_mm).max() * max(self.shape)
        return self.shape == other.shape and drift_mm < SAME_PLANE_PIXELS * min(self.pixel_mm)

    def beyond(self, indices: NDArray[np.float64], slack: float) -> NDArray[np.bool_]:
        """Whether each of (n, 2) fractional indices is over `slack` pixels past the edge."""
        return ((indices < -0.5 - slack) | (indices > np.array(self.shape) - 0.5 + slack)).any(1)

    def check(self, source: Path) -> None:
        """Refuse a grid that no scanner makes."""
        if not all(MIN_SPACING_MM <= size <= MAX_SPACING_MM for size in self.pixel_mm):
            y, x = self.pixel_mm
            raise InputError(source, f"its pixels measure {y:g} x {x:g} mm", EXPORT_AGAIN)
        if abs(self.directions[0] @ self.directions[1]) > MAX_SKEW_COSINE:
            raise InputError(source, "its rows and columns are not at right angles", EXPORT_AGAIN)

    @cached_property
    def _turn(self) -> tuple[list[int], NDArray[np.int_]]:
        (down_x, down_y, _), (across_x, across_y, _) = np.abs(self.directions)
        order = [1, 0] if down_x + across_y > down_y + across_x else [0, 1]
        return order, np.where(self.steps_mm[order, [1, 0]] < 0, -1, 1)


def check_positions(source: Path, positions_mm: NDArray[np.float64]) -> None:
    """Refuse positions that are not numbers, or are in no scanner's room."""
    if not (np.abs(positions_mm) < MAX_POSITION_MM).all():
        raise InputError(source, "it gives a position that is out of range", EXPORT_AGAIN)


def even_positions(positions_mm: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """The evenly spaced (z, 3) positions that these are but for jitter; None if there are none."""
    if len(positions_mm) < 3:
        return positions_mm
    index = np.arange(len(positions_mm)) - (len(positions_mm) - 1) / 2
    centre = positions_mm.mean(axis=0)
    step = index @ (positions_mm - centre) / (index @ index)
    even = centre + index[:, None] * step
    jitter_mm = np.abs(positions_mm - even).max()
    return even if jitter_mm <= JITTER_SHARE * np.linalg.norm(step) else None


def nearest(ascending: NDArray[np.float64], values: NDArray[np.float64]) -> NDArray[np.intp]:
    """For each value, the index of the closest entry of `ascending`."""
    return np.searchsorted((ascending[1:] + ascending[:-1]) / 2, values)
