"""A structure from a DICOM Segmentation."""

import numpy as np

from shared_models.ct.choice import Option, choose
from shared_models.ct.dicom_file import DicomFile, text
from shared_models.ct.dicom_frames import frames_of, place
from shared_models.ct.dicom_pixels import stored_frames
from shared_models.ct.geometry import check_positions
from shared_models.ct.limits import EXPORT_AGAIN
from shared_models.ct.placing import Structure, empty_mask, stack_planes
from shared_models.errors import InputError


def read_seg(file: DicomFile, roi: str | None) -> Structure:
    """The segment that `roi` names by label or number, or the only one."""
    path, header = file.path, file.header
    frames = frames_of(file)
    kind = text(header, "SegmentationType")
    segments = [segment for segment in header.SegmentSequence if segment.SegmentNumber]
    if not segments:
        raise empty_mask(path)
    options = [Option.numbered(s.SegmentNumber, s.get("SegmentLabel")) for s in segments]
    number = segments[choose(path, options, roi, plural="segments", column="roi")].SegmentNumber
    if kind != "LABELMAP" and len(segments) > 1:
        frames = [
            frame
            for frame in frames
            if frame.macro("SegmentIdentificationSequence").ReferencedSegmentNumber == number
        ]
    if not frames:
        raise empty_mask(path)
    placed = [found for frame in frames if (found := place(frame))]
    if len(placed) < len(frames) or not all(f.plane.matches(placed[0].plane) for f in placed):
        raise InputError(path, "its frames don't all have a place on one grid", EXPORT_AGAIN)
    plane = placed[0].plane
    plane.check(path)
    check_positions(path, np.array([frame.position_mm for frame in placed]))
    least = (header.get("MaximumFractionalValue") or 1) / 2 if kind == "FRACTIONAL" else 1
    planes = (
        (frame.position_mm, plane.turn_upright(marked))
        for frame, stored in zip(
            placed, stored_frames(file, [f.index for f in placed]), strict=True
        )
        if (marked := stored == number if kind == "LABELMAP" else stored >= least).any()
    )
    return stack_planes(path, plane.upright, planes, placed[0].measure_mm("SpacingBetweenSlices"))
