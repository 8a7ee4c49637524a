"""Sorting the files of an export into axial CT series."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pydicom import uid

from shared_models.ct.choice import Option
from shared_models.ct.dicom_file import DicomFile, read_dicom, text
from shared_models.ct.dicom_frames import Frame, PlacedFrame, frames_of, place
from shared_models.ct.limits import EXPORT_AGAIN, reading
from shared_models.errors import InputError

CT_CLASSES = {
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
}
# Words in ImageType that mark scouts, dose reports and screenshots, which may be stored as CT.
NOT_SLICES = ("LOCALIZER", "SCOUT", "TOPOGRAM", "DOSE", "SCREEN", " PROT")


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
            if file := read_dicom(path):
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
            _unplaced(found, frame)
        elif not placed.plane.is_axial:
            found.others["CT that is not axial"] += 1
        else:
            found.series.setdefault(series_uid, Series(series_uid, [])).frames.append(placed)


def _unplaced(found: Survey, frame: Frame) -> None:
    """A report has no geometry at all; a slice that lost some of its own must not be left out."""
    header = frame.file.header
    if "AXIAL" in text(header, "ImageType") and text(header, "ImageType").startswith("ORIGINAL"):
        cause = "it lacks ImagePositionPatient, ImageOrientationPatient or PixelSpacing"
        raise InputError(frame.file.path, cause, f"{EXPORT_AGAIN}, keeping those attributes")
    found.others["CT without position, orientation or pixel spacing"] += 1


def _other_kind(file: DicomFile) -> str | None:
    """What the file is, unless it may hold CT slices."""
    modality = text(file.header, "Modality")
    cut_short = file.pixels_at is None
    if modality != "CT" and modality and not (cut_short and modality == "C"):
        return modality
    if _is_scout_or_report(text(file.header, "ImageType")):
        return "localizer or report"
    if file.sop_class in CT_CLASSES:
        return None
    if cut_short and any(known.startswith(file.sop_class) for known in CT_CLASSES):
        return None
    return uid.UID(file.sop_class).name or "unknown"


def _is_scout_or_report(image_type: str) -> bool:
    return any(word in image_type.upper() for word in NOT_SLICES)
