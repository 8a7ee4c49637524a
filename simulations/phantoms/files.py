"""Writing a phantom as a CT series, and its masks as NIfTI."""

import hashlib
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset
from pydicom.uid import UID, CTImageStorage, ExplicitVRLittleEndian, generate_uid

from simulations.phantoms.chest import Chest
from simulations.phantoms.scanners import Scanner

SYNTHETIC = "SYNTHETIC phantom, not a patient"
# The CT Image object must hold these, and they may be empty.
EMPTY_ELEMENTS = (
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
    "StudyID",
    "AccessionNumber",
    "PositionReferenceIndicator",
    "KVP",
    "AcquisitionNumber",
)


def write_series(folder: Path, chest: Chest, scanner: Scanner, patient_id: str) -> None:
    """Write a file for each slice, in the scanner's storage order."""
    voxels_digest = hashlib.sha256(chest.hu.tobytes()).hexdigest()

    def uid(role: object) -> UID:
        return generate_uid(entropy_srcs=[voxels_digest, patient_id, str(role)])

    image = _common_header(scanner, patient_id)
    image.StudyInstanceUID, image.SeriesInstanceUID = uid("study"), uid("series")
    image.FrameOfReferenceUID = uid("frame")
    stored = (chest.hu - scanner.intercept_hu).astype("<i2")
    x_mm, y_mm, z_mm = chest.origin_mm
    if scanner.prone_storage:
        stored = stored[:, ::-1, ::-1]
        width_mm = (scanner.size - 1) * scanner.pixel_mm
        x_mm, y_mm = x_mm + width_mm, y_mm + width_mm
    order = range(len(stored))[:: -1 if scanner.head_first_files else 1]
    folder.mkdir(parents=True, exist_ok=True)
    for number, index in enumerate(order, start=1):
        image.SOPInstanceUID = uid(number)
        image.InstanceNumber = number
        position_mm = (x_mm, y_mm, z_mm + index * scanner.thickness_mm)
        image.ImagePositionPatient = [f"{value:.4f}" for value in position_mm]
        image.PixelData = stored[index].tobytes()
        image.save_as(folder / f"{number:03}.dcm", enforce_file_format=True)


def write_mask(path: Path, mask: NDArray[np.bool_], chest: Chest, scanner: Scanner) -> None:
    """Write a mask on the scan's grid."""
    image = sitk.GetImageFromArray(mask.astype(np.uint8))
    image.SetOrigin(chest.origin_mm)
    image.SetSpacing((scanner.pixel_mm, scanner.pixel_mm, scanner.thickness_mm))
    image.SetMetaData("ITK_FileNotes", SYNTHETIC)
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)


def _common_header(scanner: Scanner, patient_id: str) -> Dataset:
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    sign = -1 if scanner.prone_storage else 1
    elements = dict.fromkeys(EMPTY_ELEMENTS) | {
        "SOPClassUID": CTImageStorage,
        "Modality": "CT",
        "ImageType": ["DERIVED", "SECONDARY", "AXIAL", "SYNTHETIC"],
        "ImageComments": SYNTHETIC,
        "SeriesDescription": SYNTHETIC,
        "SeriesNumber": 1,
        "BodyPartExamined": "CHEST",
        "PatientID": patient_id,
        "PatientName": "SYNTHETIC^PHANTOM",
        "PatientPosition": "HFP" if scanner.prone_storage else "HFS",
        "Manufacturer": scanner.maker,
        "ConvolutionKernel": scanner.kernel,
        "ImageOrientationPatient": [sign, 0, 0, 0, sign, 0],
        "PixelSpacing": [scanner.pixel_mm, scanner.pixel_mm],
        "SliceThickness": scanner.thickness_mm,
        "Rows": scanner.size,
        "Columns": scanner.size,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
        "RescaleSlope": 1,
        "RescaleIntercept": scanner.intercept_hu,
        "RescaleType": "HU",
        "WindowCenter": -600,
        "WindowWidth": 1500,
    }
    for keyword, value in elements.items():
        setattr(image, keyword, value)
    return image
