"""A structure from the contours of a DICOM RT Structure Set."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from skimage.draw import polygon

from shared_models.ct.choice import Option, choose
from shared_models.ct.dicom_file import DicomFile, numbers, text
from shared_models.ct.geometry import check_positions, nearest
from shared_models.ct.limits import EXPORT_AGAIN
from shared_models.ct.placing import (
    DRAWN_ON_THIS_SCAN,
    Structure,
    empty_mask,
    missing_slice,
    outside_scan,
    pixel_indices,
    scan_plane,
    stack_planes,
)
from shared_models.ct.scan import GAP_RATIO, Scan
from shared_models.errors import InputError

CLOSED = {"CLOSED_PLANAR", "CLOSEDPLANAR_XOR"}
MAX_WARP_SHARE = 0.5
LINE_WIDTH_MM = 0.01
EDGE_SLACK_PIXELS = 0.5


def pick_roi(file: DicomFile, roi: str | None) -> tuple[str, list[Dataset]]:
    """The frame of reference and closed contours of the structure named `roi`, or the only one."""
    if not file.is_whole or "ROIContourSequence" not in file.header:
        raise InputError(file.path, "it is truncated: contours are missing", EXPORT_AGAIN)
    contours: dict[int, list[Dataset]] = {}
    for item in file.header.ROIContourSequence:
        contours.setdefault(int(item.ReferencedROINumber), []).extend(
            c
            for c in item.get("ContourSequence") or ()
            if text(c, "ContourGeometricType") in CLOSED
        )
    # Marker points and structures that were never drawn don't make the choice ambiguous.
    rois = [r for r in file.header.StructureSetROISequence if roi or contours.get(int(r.ROINumber))]
    if not rois:
        raise empty_mask(file.path)
    options = [Option.numbered(int(r.ROINumber), r.get("ROIName")) for r in rois]
    chosen = rois[choose(file.path, options, roi, plural="structures", column="roi")]
    return text(chosen, "ReferencedFrameOfReferenceUID"), contours.get(int(chosen.ROINumber), [])


def fill_contours(file: DicomFile, contours: list[Dataset], scan: Scan) -> Structure:
    """The pixels whose centres lie inside an odd number of contours, so that holes stay open."""
    plane = scan_plane(scan)
    named = _named_series(file)
    planes = []
    for points_mm in _outlines(file.path, contours):
        heights_mm = points_mm @ scan.normal
        at = nearest(scan.heights_mm, heights_mm.mean())
        if np.ptp(heights_mm) > MAX_WARP_SHARE * scan.thickness_mm[at]:
            cause = "its contours are not parallel to the scan's slices"
            raise InputError(file.path, cause, DRAWN_ON_THIS_SCAN)
        if scan.series_uid in named:
            _check_slice_is_there(scan, float(heights_mm.mean()))
        position_mm = (
            scan.positions_mm[at] + (heights_mm.mean() - scan.heights_mm[at]) * scan.normal
        )
        indices = pixel_indices(plane, points_mm - position_mm).round(6)
        if plane.beyond(indices, EDGE_SLACK_PIXELS).any():
            raise outside_scan(file.path, scan, "part")
        planes.append((position_mm, indices))
    filled = ((position_mm, _fill(indices, plane.shape)) for position_mm, indices in planes)
    # Contours drawn on another series stand for that series' slices, however far apart those are.
    slice_mm = np.inf if scan.series_uid and named and scan.series_uid not in named else None
    return stack_planes(file.path, plane, filled, slice_mm, combine=np.logical_xor)


def _outlines(path: Path, contours: list[Dataset]) -> list[NDArray[np.float64]]:
    """(points, 3) for each contour that encloses something. A copy would cancel its original."""
    outlines = []
    for values in dict.fromkeys(numbers(contour, "ContourData") for contour in contours):
        points_mm = np.reshape(values, (-1, 3))
        check_positions(path, points_mm)
        if (
            len(points_mm) > 2
            and np.linalg.matrix_rank(points_mm - points_mm[0], LINE_WIDTH_MM) > 1
        ):
            outlines.append(points_mm)
    return outlines


def _fill(indices: NDArray[np.float64], shape: tuple[int, int]) -> NDArray[np.bool_]:
    inside = np.zeros(shape, bool)
    inside[polygon(indices[:, 0], indices[:, 1], shape)] = True
    return inside


def _check_slice_is_there(scan: Scan, height_mm: float) -> None:
    """Losing every other slice looks like a change of spacing, but for the contours on them."""
    steps_mm = np.diff(scan.heights_mm)
    below = int(np.searchsorted(scan.heights_mm, height_mm)) - 1
    if 0 <= below < len(steps_mm):
        miss_mm = np.abs(scan.heights_mm[below : below + 2] - height_mm).min()
        if 2 * miss_mm > GAP_RATIO * steps_mm.min():
            raise missing_slice(scan, below)


def _named_series(file: DicomFile) -> set[str]:
    return {
        text(series, "SeriesInstanceUID")
        for frame in file.header.get("ReferencedFrameOfReferenceSequence") or ()
        for study in frame.get("RTReferencedStudySequence") or ()
        for series in study.get("RTReferencedSeriesSequence") or ()
    }
