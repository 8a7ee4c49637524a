"""Sorting the files of an export into axial CT series."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydicom import uid
from pydicom.config import IGNORE
from pydicom.datadict import keyword_dict

from shared_models.ct.choice import Option
from shared_models.ct.dicom_file import DicomFile, read_dicom, text
from shared_models.ct.dicom_frames import PlacedFrame, frames_of, place
from shared_models.ct.limits import reading
from shared_models.errors import InputError

CT_CLASSES = {
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
}
# All that is read of a slice's header. A folder's headers are all in memory at once.
_KEPT = """
    ImageType SOPClassUID Modality SeriesDescription PatientID SliceThickness SeriesInstanceUID
    SeriesNumber ImagePositionPatient ImageOrientationPatient FrameOfReferenceUID SamplesPerPixel
    PhotometricInterpretation NumberOfFrames Rows Columns PixelSpacing BitsAllocated BitsStored
    PixelRepresentation PixelPaddingValue RescaleIntercept RescaleSlope RescaleType
    SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
    ExtendedOffsetTable ExtendedOffsetTableLengths Manufacturer
"""
KEPT_TAGS = [keyword_dict[keyword] for keyword in _KEPT.split()]
# Words in ImageType that mark scouts, dose reports and screenshots, which may be stored as CT.
NOT_SLICES = ("LOCALIZER", "SCOUT", "TOPOGRAM", "DOSE", "SCREEN", "PROT")


@dataclass(frozen=True)
class Series:
    """The axial CT frames that share a SeriesInstanceUID, in no order."""

    uid: str
    frames: list[PlacedFrame]

    @property
    def option(self) -> Option:
        """How it is listed, and what the `series` column may call it."""
        file = self.frames[0].file
        number = text(file.header, "SeriesNumber")
        with reading(file.path, "DICOM"):
            description = str(file.header.get("SeriesDescription") or "")
        shown = f"number {number or '?'} {description!r}, {len(self.frames)} slices, UID {self.uid}"
        return Option(shown, (self.uid, number, description))


@dataclass(frozen=True)
class Survey:
    """What a set of files holds."""

    series: dict[str, Series] = field(default_factory=dict)
    damaged: list[tuple[str, InputError]] = field(default_factory=list)
    """For each unreadable file that may be a CT slice, as much of its series' UID as is there."""
    others: Counter[str] = field(default_factory=Counter)
    """How many DICOM objects of each other kind there are."""


def survey(paths: Iterable[Path]) -> Survey:
    """Read the header of each file. Those that aren't DICOM are passed over."""
    found = Survey()
    for path in paths:
        series_uid = ""
        try:
            if file := read_dicom(path, skip=_is_another_class, only=KEPT_TAGS):
                series_uid = text(file.header, "SeriesInstanceUID")
                with reading(path, "DICOM"):
                    _add(found, file, series_uid)
        except InputError as error:
            found.damaged.append((series_uid, error))
    return found


def _add(found: Survey, file: DicomFile, series_uid: str) -> None:
    if kind := _other_kind(file):
        found.others[kind] += 1
        return
    for frame in frames_of(file):
        if _is_scout_or_report(text(frame.macro("CTImageFrameTypeSequence"), "FrameType")):
            found.others["localizer or report"] += 1
        elif not (placed := place(frame)):
            found.others["CT without position, orientation or pixel spacing"] += 1
        elif not placed.plane.is_axial:
            found.others["CT that is not axial"] += 1
        else:
            found.series.setdefault(series_uid, Series(series_uid, [])).frames.append(placed)


def _other_kind(file: DicomFile) -> str | None:
    """What the file is, unless it may hold CT slices. A truncated value is a prefix of its own."""
    if not "CT".startswith(modality := text(file.header, "Modality")):
        return modality
    if _is_another_class(file.sop_class):
        return uid.UID(file.sop_class).name
    if _is_scout_or_report(text(file.header, "ImageType")):
        return "localizer or report"
    may_be_ct = any(known.startswith(file.sop_class) for known in CT_CLASSES)
    return None if may_be_ct or (modality and file.pixels_at) else "a private kind of object"


def _is_another_class(sop_class: str) -> bool:
    """Only the standard's own classes count: some anonymisers replace this UID with any other."""
    return sop_class not in CT_CLASSES and uid.UID(sop_class, IGNORE).type == "SOP Class"


def _is_scout_or_report(image_type: str) -> bool:
    words = image_type.upper()
    return any(word in words for word in NOT_SLICES) and ("AXIAL" not in words or "LOCAL" in words)
