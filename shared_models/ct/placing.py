"""Putting a structure on a scan's own grid, by where its voxels lie in the patient."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from shared_models.ct.geometry import SAME_POSITION_MM, Plane, nearest
from shared_models.ct.limits import EXPORT_AGAIN, check_shape
from shared_models.ct.scan import Mask, Scan
from shared_models.errors import InputError

ON_SLICE_SHARE = 0.2
MAX_INFERRED_DEPTH_MM = 10.0  # planes further apart than any CT slices are separate parts
# Moves every tie between two voxels the same way, whatever rounding the files went through.
TIE_VOXELS = 1e-3
EDGE_SLACK_VOXELS = 0.01
DRAWN_ON_THIS_SCAN = "Check that the mask was drawn on this scan, and that the scan is whole"


@dataclass(frozen=True, kw_only=True, eq=False)
class Structure:
    """A structure on parallel planes of its own, which need not be evenly spaced."""

    source: Path
    plane: Plane
    positions_mm: NDArray[np.float64]
    """(planes, 3): each plane's first voxel, ascending along the plane's normal."""
    voxels: NDArray[np.bool_]
    """(planes, rows, columns)"""
    slice_mm: float | None
    """The depth that a plane stands for, if the file says; infinite for "as far as the next"."""

    @cached_property
    def heights_mm(self) -> NDArray[np.float64]:
        """(planes,): each plane's place along the normal."""
        return self.positions_mm @ self.plane.normal


def stack_planes(
    source: Path,
    plane: Plane,
    planes: Iterable[tuple[NDArray[np.float64], NDArray[np.bool_]]],
    slice_mm: float | None,
    *,
    combine: np.ufunc = np.logical_or,
) -> Structure:
    """A structure from (position, pixels) in any order; those at one position are combined."""
    positions_mm, voxels = np.empty((0, 3)), []
    for position_mm, pixels in planes:
        same = np.flatnonzero(
            np.abs((positions_mm - position_mm) @ plane.normal) < SAME_POSITION_MM
        )
        if not same.size:
            positions_mm = np.vstack([positions_mm, position_mm])
            voxels.append(pixels)
            check_shape(source, (len(voxels), *plane.shape))
        elif np.linalg.norm(positions_mm[same[0]] - position_mm) < min(plane.pixel_mm) / 2:
            voxels[same[0]] = combine(voxels[same[0]], pixels)
        else:
            raise InputError(source, "it has frames side by side on one slice", EXPORT_AGAIN)
    if not voxels:
        raise empty_mask(source)
    order = np.argsort(positions_mm @ plane.normal)
    return Structure(
        source=source,
        plane=plane,
        positions_mm=positions_mm[order],
        voxels=np.stack([voxels[at] for at in order]),
        slice_mm=slice_mm,
    )


def empty_mask(source: Path) -> InputError:
    """The refusal of a mask that marks nothing."""
    return InputError(source, "the mask is empty", "Draw the lesion, and export the mask again")


def outside_scan(source: Path, scan: Scan, how_much: str) -> InputError:
    """The refusal of a mask that the scan doesn't cover."""
    cause = f"{how_much} of the mask lies outside the scan {scan.source}"
    return InputError(source, cause, DRAWN_ON_THIS_SCAN)


def missing_slice(scan: Scan, below: int) -> InputError:
    """The refusal of a lesion that reaches into the gap above slice `below`."""
    low, high = scan.heights_mm[below : below + 2]
    cause = f"a slice is missing inside the lesion, between {low:.2f} and {high:.2f} mm"
    return InputError(scan.source, cause, "Export the whole series again")


def scan_plane(scan: Scan) -> Plane:
    """The grid of each of the scan's slices."""
    directions = np.array([scan.y_direction, scan.x_direction])
    return Plane(scan.shape[1:], directions * np.array(scan.pixel_mm)[:, None])


def pixel_indices(plane: Plane, offsets_mm: NDArray[np.float64]) -> NDArray[np.float64]:
    """(..., 2) fractional rows and columns, for (..., 3) offsets from a plane's first voxel."""
    return offsets_mm @ np.linalg.pinv(plane.steps_mm)


def place_on(scan: Scan, structure: Structure) -> Mask:
    """The scan's voxels whose centres lie in the structure, all of which the scan must cover."""
    if not structure.voxels.any():
        raise empty_mask(structure.source)
    plane = scan_plane(scan)
    _check_covered(scan, plane, structure)
    reach_mm = _depth_mm(scan, structure) / 2
    corners_mm = _corners_mm(structure, reach_mm)
    heights_mm = corners_mm @ scan.normal
    near = (scan.heights_mm >= heights_mm.min()) & (scan.heights_mm <= heights_mm.max())
    found = {}
    for at in np.flatnonzero(near):
        corners = pixel_indices(plane, corners_mm - scan.positions_mm[at])
        low = np.clip(np.floor(corners.min(axis=0)), 0, plane.shape).astype(int)
        high = np.clip(np.ceil(corners.max(axis=0)) + 1, 0, plane.shape).astype(int)
        box = np.s_[low[0] : high[0], low[1] : high[1]]
        points_mm = scan.positions_mm[at] + np.moveaxis(np.mgrid[box], 0, -1) @ plane.steps_mm
        if (inside := _sample(structure, points_mm, reach_mm)).any():
            found[int(at)] = box, inside
    if not found:
        cause = "the mask is so small that it holds the centre of none of the scan's voxels"
        raise InputError(structure.source, cause, DRAWN_ON_THIS_SCAN)
    voxels = np.zeros((len(found), *plane.shape), bool)
    for layer, (box, inside) in zip(voxels, found.values(), strict=True):
        layer[box] = inside
    return Mask(slices=tuple(found), voxels=voxels)


def _check_covered(scan: Scan, plane: Plane, structure: Structure) -> None:
    outside, gap = 0, None
    for position_mm, marked in zip(structure.positions_mm, structure.voxels, strict=True):
        points_mm = position_mm + np.argwhere(marked) @ structure.plane.steps_mm
        heights_mm = points_mm @ scan.normal
        at = nearest(scan.heights_mm, heights_mm)
        slack_mm = EDGE_SLACK_VOXELS * scan.thickness_mm[at]
        under = heights_mm < scan.slab_edges_mm[at, 0] - slack_mm
        over = heights_mm > scan.slab_edges_mm[at, 1] + slack_mm
        past_end = (under & (at == 0)) | (over & (at == scan.shape[0] - 1))
        indices = pixel_indices(plane, points_mm - scan.positions_mm[at])
        outside += int(np.count_nonzero(past_end | plane.beyond(indices, EDGE_SLACK_VOXELS)))
        if (in_gap := (under | over) & ~past_end).any():
            gap = int((at - under)[in_gap][0])
    if outside:
        share = outside / np.count_nonzero(structure.voxels)
        raise outside_scan(structure.source, scan, f"{max(share, 0.01):.0%}")
    if gap is not None:
        raise missing_slice(scan, gap)


def _depth_mm(scan: Scan, structure: Structure) -> float:
    """The depth of a plane. Where the file gives none, planes on the scan's slices are those."""
    closest_mm = np.diff(structure.heights_mm).min(initial=np.inf)
    if structure.slice_mm and structure.slice_mm < np.inf:
        return float(min(structure.slice_mm, closest_mm))
    heights_mm = structure.positions_mm @ scan.normal
    at = nearest(scan.heights_mm, heights_mm)
    step_mm = 2 * np.abs(scan.slab_edges_mm[at] - scan.heights_mm[at, None]).min()
    on_slices = np.abs(heights_mm - scan.heights_mm[at]).max() <= ON_SLICE_SHARE * step_mm
    if (on_slices and not structure.slice_mm) or closest_mm > MAX_INFERRED_DEPTH_MM:
        return float(step_mm)
    return float(closest_mm)


def _corners_mm(structure: Structure, reach_mm: float) -> NDArray[np.float64]:
    """(n, 3): points whose hull holds every marked voxel."""
    rows, columns = (np.flatnonzero(structure.voxels.any(axis=(0, a))) for a in (2, 1))
    box = [(y, x) for y in (rows[0] - 1, rows[-1] + 1) for x in (columns[0] - 1, columns[-1] + 1)]
    flat_mm = structure.positions_mm[:, None] + np.array(box) @ structure.plane.steps_mm
    depth_mm = 1.1 * reach_mm * structure.plane.normal
    return np.concatenate([flat_mm - depth_mm, flat_mm + depth_mm]).reshape(-1, 3)


def _sample(
    structure: Structure, points_mm: NDArray[np.float64], reach_mm: float
) -> NDArray[np.bool_]:
    """Whether the structure's voxel nearest to each of (..., 3) points is marked."""
    heights_mm = points_mm @ structure.plane.normal + 4 * TIE_VOXELS * reach_mm
    at = nearest(structure.heights_mm, heights_mm)
    indices = pixel_indices(structure.plane, points_mm - structure.positions_mm[at])
    pixels = np.floor(indices + 0.5 + TIE_VOXELS).astype(int)
    inside = ((pixels >= 0) & (pixels < structure.voxels.shape[1:])).all(axis=-1)
    inside &= np.abs(heights_mm - structure.heights_mm[at]) <= (1 + TIE_VOXELS) * reach_mm
    inside[inside] = structure.voxels[at[inside], *pixels[inside].T]
    return inside
