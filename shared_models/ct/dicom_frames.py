"""The frames of a DICOM image, classic or enhanced: where each lies, and its values in HU."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from shared_models.ct.dicom_file import DicomFile, numbers, text
from shared_models.ct.dicom_pixels import stored_frames
from shared_models.ct.geometry import Plane, Vector
from shared_models.ct.hounsfield import AIR_HU, EXPORT_HU, HIGHEST_HU, check_hu
from shared_models.ct.limits import EXPORT_AGAIN, reading
from shared_models.errors import InputError

# Maps that a spectral scanner stores as CT images.
OTHER_UNITS = {"ED", "EDW", "MGML", "MG/ML", "OD", "PCT", "Z_EFF"}


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice of a file."""

    file: DicomFile
    index: int
    groups: tuple[Dataset, ...]
    """The functional groups that apply: the frame's own, then the shared ones."""

    def macro(self, sequence: str) -> Dataset:
        """The attributes that an enhanced image keeps in `sequence`, and a classic one on top."""
        for group in self.groups:
            if items := group.get(sequence):
                return items[0]
        return self.file.header


@dataclass(frozen=True, eq=False)
class PlacedFrame(Frame):
    """A frame that has a place in the patient."""

    plane: Plane
    """As stored."""
    position_mm: Vector
    """(3,): the first voxel of the upright plane."""

    def measure_mm(self, keyword: str) -> float | None:
        """SliceThickness or SpacingBetweenSlices, if it is given."""
        values = numbers(self.macro("PixelMeasuresSequence"), keyword)
        return abs(values[0]) if values and 0 < abs(values[0]) < np.inf else None


def frames_of(file: DicomFile) -> list[Frame]:
    """Every frame of a file whose pixels are all there."""
    count = file.pixel_shape()[0]
    if not (own := file.header.get("PerFrameFunctionalGroupsSequence")) and count == 1:
        own = [None]
    if len(own or ()) != count:
        raise InputError(file.path, "it doesn't give each frame a position", EXPORT_AGAIN)
    shared = tuple(file.header.get("SharedFunctionalGroupsSequence") or ())
    return [Frame(file, i, (group, *shared) if group else shared) for i, group in enumerate(own)]


def place(frame: Frame) -> PlacedFrame | None:
    """`frame` with its geometry; None if the file leaves any of that out."""
    position = numbers(frame.macro("PlanePositionSequence"), "ImagePositionPatient")
    cosines = numbers(frame.macro("PlaneOrientationSequence"), "ImageOrientationPatient")
    pixel_mm = numbers(frame.macro("PixelMeasuresSequence"), "PixelSpacing")
    if (len(position), len(cosines), len(pixel_mm)) != (3, 6, 2):
        return None
    if not (any(cosines[:3]) and any(cosines[3:]) and min(pixel_mm) > 0):
        return None
    plane = _plane(frame.file.header.Rows, frame.file.header.Columns, cosines, pixel_mm)
    corner_mm = position + plane.upright_corner_mm
    return PlacedFrame(frame.file, frame.index, frame.groups, plane, corner_mm)


@lru_cache(maxsize=64)
def _plane(
    rows: int, columns: int, cosines: tuple[float, ...], pixel_mm: tuple[float, ...]
) -> Plane:
    # DICOM gives the direction along a row first, but the spacing between rows first.
    directions = np.array([cosines[3:], cosines[:3]])
    scale = np.array(pixel_mm) / np.linalg.norm(directions, axis=1)
    return Plane((rows, columns), directions * scale[:, None])


def rescaled(frames: Sequence[PlacedFrame], shape: tuple[int, int]) -> NDArray[np.float32]:
    """The frames' values in HU, upright, as (len(frames), *shape). Low padding is still there."""
    hu = np.empty((len(frames), *shape), np.float32)
    for file, places in groupby(range(len(frames)), key=lambda at: frames[at].file):
        wanted = list(places)
        decoded = stored_frames(file, [frames[at].index for at in wanted])
        with reading(file.path, "DICOM"):
            for at, stored in zip(wanted, decoded, strict=True):
                _rescale(frames[at], frames[at].plane.turn_upright(stored), out=hu[at])
    return hu


def _rescale(frame: Frame, stored: NDArray[np.integer], *, out: NDArray[np.float32]) -> None:
    path, transform = frame.file.path, frame.macro("PixelValueTransformationSequence")
    if (unit := text(transform, "RescaleType").upper()) in OTHER_UNITS:
        raise InputError(path, f"its values are in {unit}, not HU", EXPORT_HU)
    (slope,) = numbers(transform, "RescaleSlope") or (1.0,)
    intercept = numbers(transform, "RescaleIntercept")
    if not slope:
        raise InputError(path, "its RescaleSlope is 0, so its values can't be HU", EXPORT_HU)
    offset = intercept[0] if intercept else 0.0
    np.multiply(stored, slope, out=out, casting="unsafe")
    out += offset
    # Any slice of a body has fat or air in it, so one with nothing below water lost its intercept.
    if not intercept or out.min() >= 0 < out.max():
        check_hu(path, out)
    # Declared padding that is also a tissue's value is a mistake in the header.
    padding = frame.file.header.get("PixelPaddingValue")
    if isinstance(padding, int) and padding * slope + offset > HIGHEST_HU:
        out[stored == padding] = AIR_HU
