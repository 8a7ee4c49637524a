"""A DICOM folder or file as a `Scan`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from shared_models.ct.choice import choose
from shared_models.ct.dicom_file import text
from shared_models.ct.dicom_frames import PlacedFrame, rescaled
from shared_models.ct.dicom_survey import Series, Survey, survey
from shared_models.ct.folders import files_under
from shared_models.ct.geometry import (
    JITTER_SHARE,
    SAME_POSITION_MM,
    Plane,
    check_positions,
    even_positions,
)
from shared_models.ct.hounsfield import check_hu, without_padding
from shared_models.ct.identity import patient_key
from shared_models.ct.limits import check_shape, reading
from shared_models.ct.scan import Scan
from shared_models.errors import InputError

MAX_STRAY_FRAMES = 2
NEAR_POSITION_MM = 0.19  # the finest scanners step by 0.2
ONE_RECONSTRUCTION = "Export one acquisition, phase and reconstruction as a series of its own"


def read_series(path: Path, wanted: str | None = None) -> Scan:
    """The axial CT series that `wanted` names by number, description or UID, or the only one."""
    found = survey(files_under(path) if path.is_dir() else [path])
    series = _pick(path, found, wanted)
    plane, frames = _common_plane(path, series.frames)
    plane.check(frames[0].file.path)
    check_positions(path, np.array([frame.position_mm for frame in frames]))
    check_shape(path, (len(frames), *plane.shape))
    frames = _in_order(path, frames, plane)
    _check_one_patient(path, frames)
    middle = frames[len(frames) // 2]
    check_hu(middle.file.path, rescaled([middle], plane.shape))

    def read_hu(slices: Sequence[int]) -> NDArray[np.float32]:
        return without_padding(path, rescaled([frames[at] for at in slices], plane.shape))

    positions_mm = np.array([frame.position_mm for frame in frames])
    even_mm = even_positions(positions_mm)
    with reading(middle.file.path, "DICOM"):
        return Scan(
            source=path,
            shape=(len(frames), *plane.shape),
            positions_mm=positions_mm if even_mm is None else even_mm,
            y_direction=plane.directions[0],
            x_direction=plane.directions[1],
            pixel_mm=plane.pixel_mm,
            read_hu=read_hu,
            lone_slice_mm=middle.measure_mm("SliceThickness") or 1.0,
            patient_id=middle.file.patient_id,
            series_uid=series.uid or None,
            frame_of_reference_uid=text(middle.file.header, "FrameOfReferenceUID") or None,
            manufacturer=text(middle.file.header, "Manufacturer"),
            dicom_frames=frames,
        )


def _pick(path: Path, found: Survey, wanted: str | None) -> Series:
    candidates = list(found.series.values())
    if not candidates:
        raise found.damaged[0][1] if found.damaged else _no_ct(path, found)
    options = [series.option for series in candidates]
    series = candidates[choose(path, options, wanted, plural="CT series", column="series")]
    for start_of_uid, error in found.damaged:
        if series.uid.startswith(start_of_uid):
            raise error
    return series


def _no_ct(path: Path, found: Survey) -> InputError:
    if found.others:
        kinds = ", ".join(f"{kind} ({count})" for kind, count in found.others.most_common())
        return InputError(path, f"it is not axial CT: it holds {kinds}", "Give the axial CT series")
    return InputError(
        path,
        "it holds no DICOM files" if path.is_dir() else "it is in no format that LungFed reads",
        "Give an unzipped DICOM folder, or a DICOM, .nii, .nii.gz, .nrrd, .png or .jpg file",
    )


def _common_plane(path: Path, frames: list[PlacedFrame]) -> tuple[Plane, list[PlacedFrame]]:
    """The grid of the series, and its frames without the odd thumbnail or reference image."""
    rest = frames
    for _ in range(MAX_STRAY_FRAMES + 1):
        plane = rest[0].plane.upright
        same = [frame for frame in frames if frame.plane.upright.matches(plane)]
        if len(frames) - len(same) <= min(MAX_STRAY_FRAMES, len(same) - 1):
            # The median, so that rounding in the first file doesn't decide every voxel's place.
            steps_mm = np.median([frame.plane.upright.steps_mm for frame in same], axis=0)
            return Plane(plane.shape, steps_mm), same
        if not (rest := [frame for frame in rest if not frame.plane.upright.matches(plane)]):
            break
    raise InputError(path, "its slices differ in size, spacing or tilt", ONE_RECONSTRUCTION)


def _check_one_patient(path: Path, frames: list[PlacedFrame]) -> None:
    # Decoding is slow, so only one file is decoded for each id as it is stored.
    files = {text(frame.file.header, "PatientID"): frame.file for frame in frames}.values()
    paths = {patient_key(file.patient_id): file.path for file in files if file.patient_id}
    if len(paths) > 1:
        one, other, *_ = paths.values()
        cause = f"its slices belong to different patients (PatientID differs in {one} and {other})"
        raise InputError(path, cause, "Export each patient's series again, to a folder of its own")


def _in_order(path: Path, frames: list[PlacedFrame], plane: Plane) -> list[PlacedFrame]:
    """From feet to head, by position alone, with exact copies dropped."""
    heights_mm = np.array([frame.position_mm for frame in frames]) @ plane.normal
    first, *later = np.argsort(heights_mm, kind="stable")
    steps_mm = np.diff(np.sort(heights_mm))
    same_mm = np.clip(JITTER_SHARE * steps_mm.max(initial=0), SAME_POSITION_MM, NEAR_POSITION_MM)
    kept = [first]
    for at in later:
        if heights_mm[at] - heights_mm[kept[-1]] > same_mm:
            kept.append(at)
            continue
        pair = frames[kept[-1]], frames[at]
        if not np.array_equal(*without_padding(path, rescaled(pair, plane.shape))):
            one, other = (frame.file.path for frame in pair)
            cause = f"two different slices lie at {heights_mm[at]:.2f} mm ({one} and {other})"
            raise InputError(path, cause, ONE_RECONSTRUCTION)
    return [frames[at] for at in kept]
