"""Saving an area that a model marked as a DICOM Segmentation of its series."""

import io
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

import highdicom
import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset
from pydicom.sr.coding import Code
from pydicom.uid import CTImageStorage, generate_uid
from pydicom.valuerep import format_number_as_ds

from shared_models.ct.dicom_file import read_dicom, text
from shared_models.ct.dicom_frames import PlacedFrame
from shared_models.ct.scan import Mask, Scan
from shared_models.errors import InputError
from shared_models.storage import write_atomically

MAKER = "LungFed"
SERIES_NUMBER = 9000
"""High, so that viewers list it after the scanner's own series."""
MAX_TEXT = 64
POSITION_DECIMALS = 8
ABNORMAL = Code("49755003", "SCT", "Morphologically Abnormal Structure")
LESION = Code("52988006", "SCT", "Lesion")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
LINKS = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID")
# highdicom needs these to be there and well formed, which anonymisers don't see to.
TYPE_2 = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
)


def write_seg(scan: Scan, area: Mask, path: Path, *, label: str, note: str) -> None:
    """Save `area` in the study of a DICOM `scan`, each frame stored as its source slice is.

    `label` names the segment and `note` the series. Both are ASCII.
    """
    frames = [scan.dicom_frames[at] for at in area.slices]
    read = cache(_read_header)
    headers = [read(frame.file.path) for frame in frames]
    plane = frames[0].plane
    pixels = np.zeros((len(frames), *plane.shape), np.bool_)
    plane.turn_upright(pixels)[...] = area.voxels
    stand_ins = _stand_ins(scan, frames, headers[0])
    seg = highdicom.seg.Segmentation(
        source_images=stand_ins,
        pixel_array=pixels,
        segmentation_type="BINARY",
        segment_descriptions=[_segment(label)],
        series_instance_uid=generate_uid(),
        series_number=SERIES_NUMBER,
        sop_instance_uid=generate_uid(),
        instance_number=1,
        manufacturer=MAKER,
        manufacturer_model_name=MAKER,
        software_versions=version("lungfed"),
        device_serial_number="none",
        series_description=note[:MAX_TEXT],
    )
    _refer_to_sources(seg, stand_ins, frames, headers)
    _copy_patient_and_study(seg, headers[0])
    content = io.BytesIO()
    seg.save_as(content, enforce_file_format=True)
    write_atomically(path, content.getvalue())


def _read_header(path: Path) -> Dataset:
    """All of it: a scan keeps only what its pixels need."""
    file = read_dicom(path)
    header = file.header if file else Dataset()
    if missing := [keyword for keyword in LINKS if not text(header, keyword)]:
        cause = f"it has no {' or '.join(missing)}, by which a DICOM SEG would refer to it"
        raise InputError(path, cause, "Use the NIfTI file, or export the series with its UIDs")
    return header


def _stand_ins(scan: Scan, frames: Sequence[PlacedFrame], header: Dataset) -> list[Dataset]:
    """A tidy classic slice for each frame.

    highdicom refuses much that the reader takes: cosines that differ by rounding, several
    multi-frame files, geometry given frame by frame, and missing attributes.
    """
    first, spacing_mm = frames[0], scan.spacing_mm[0]
    shared = dict.fromkeys(TYPE_2) | {
        "SOPClassUID": CTImageStorage,
        "Modality": "CT",
        "FrameOfReferenceUID": header.get("FrameOfReferenceUID") or generate_uid(),
        "Rows": first.plane.shape[0],
        "Columns": first.plane.shape[1],
        "PixelSpacing": _decimals(first.plane.pixel_mm),
        "ImageOrientationPatient": _decimals(first.plane.directions[::-1]),
        "SliceThickness": _decimals(first.measure_mm("SliceThickness") or spacing_mm),
        "SpacingBetweenSlices": _decimals(spacing_mm),
        "LossyImageCompression": text(header, "LossyImageCompression") or "00",
    }
    stand_ins = [Dataset() for _ in frames]
    for stand_in, frame in zip(stand_ins, frames, strict=True):
        for keyword, value in shared.items():
            setattr(stand_in, keyword, value)
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID"):
            stand_in.add(header[keyword])
        stand_in.SOPInstanceUID = generate_uid()
        stand_in.ImagePositionPatient = _decimals(frame.position_mm - first.plane.upright_corner_mm)
    return stand_ins


def _decimals(values: ArrayLike) -> list[str]:
    return [format_number_as_ds(round(float(v), POSITION_DECIMALS)) for v in np.ravel(values)]


def _segment(label: str) -> highdicom.seg.SegmentDescription:
    return highdicom.seg.SegmentDescription(
        segment_number=1,
        segment_label=label[:MAX_TEXT],
        segmented_property_category=ABNORMAL,
        segmented_property_type=LESION,
        algorithm_type="AUTOMATIC",
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            name=MAKER, family=ARTIFICIAL_INTELLIGENCE, version=version("lungfed")
        ),
    )


def _refer_to_sources(
    seg: Dataset,
    stand_ins: Sequence[Dataset],
    frames: Sequence[PlacedFrame],
    headers: Sequence[Dataset],
) -> None:
    """Turn each reference to a stand-in into one to the real file and frame."""
    places = {stand_in.SOPInstanceUID: at for at, stand_in in enumerate(stand_ins)}
    for group in seg.PerFrameFunctionalGroupsSequence:
        (source,) = group.DerivationImageSequence[0].SourceImageSequence
        at = places[source.ReferencedSOPInstanceUID]
        source.update(_reference(frames[at], headers[at]))
        if frames[at].groups:
            source.ReferencedFrameNumber = frames[at].index + 1
    files = {frame.file.path: (frame, h) for frame, h in zip(frames, headers, strict=True)}
    references = [_reference(*source) for source in files.values()]
    seg.SourceImageSequence = references
    seg.ReferencedSeriesSequence[0].ReferencedInstanceSequence = references


def _reference(frame: PlacedFrame, header: Dataset) -> Dataset:
    reference = Dataset()
    reference.ReferencedSOPClassUID = frame.file.sop_class or CTImageStorage
    reference.ReferencedSOPInstanceUID = header.SOPInstanceUID
    return reference


def _copy_patient_and_study(seg: highdicom.seg.Segmentation, header: Dataset) -> None:
    """Exactly as the source has them, or a PACS would file the two apart."""
    # highdicom looks up what to copy by the class, which some anonymisers replace.
    header.SOPClassUID = CTImageStorage
    seg.copy_patient_and_study_information(header)
    if "SpecificCharacterSet" in header:
        seg.add(header["SpecificCharacterSet"])
