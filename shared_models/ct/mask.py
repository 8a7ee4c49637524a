"""A mask file of any format, on its scan's grid."""

from pathlib import Path

from shared_models.ct.folders import split_name
from shared_models.ct.identity import patient_key
from shared_models.ct.label_map import read_label_map
from shared_models.ct.limits import check_file, reading
from shared_models.ct.placing import DRAWN_ON_THIS_SCAN, Structure, place_on
from shared_models.ct.scan import Mask, Scan
from shared_models.errors import InputError


def read_mask(path: Path, scan: Scan, roi: str | None = None) -> Mask:
    """The structure that `roi` names, or the file's only one, matched to `scan` in space."""
    with reading(path, "a mask"):
        check_file(path)
        if split_name(path)[1] in ("NIfTI", "NRRD"):
            return place_on(scan, read_label_map(path, roi))
        return place_on(scan, _read_dicom_structure(path, scan, roi))


def _read_dicom_structure(path: Path, scan: Scan, roi: str | None) -> Structure:
    from shared_models.ct.dicom_file import read_dicom, text
    from shared_models.ct.dicom_seg import read_seg
    from shared_models.ct.rtstruct import fill_contours, pick_roi

    file = read_dicom(path)
    modality = text(file.header, "Modality") if file else ""
    if not file or modality not in ("SEG", "RTSTRUCT"):
        cause = f"it is {modality}, not a mask" if modality else "it is in no format for masks"
        raise InputError(path, cause, "Give a DICOM SEG, an RTSTRUCT, a NIfTI or a NRRD file")
    ours, theirs = scan.patient_id, file.patient_id
    if ours and theirs and patient_key(ours) != patient_key(theirs):
        cause = f"it belongs to another patient than the scan {scan.source} (PatientID differs)"
        raise InputError(path, cause, "Give this patient's mask, anonymised together with the scan")
    if modality == "SEG":
        _check_frame_of_reference(path, scan, text(file.header, "FrameOfReferenceUID"))
        return read_seg(file, roi)
    frame_uid, contours = pick_roi(file, roi)
    _check_frame_of_reference(path, scan, frame_uid)
    return fill_contours(file, contours, scan)


def _check_frame_of_reference(path: Path, scan: Scan, frame_uid: str) -> None:
    if frame_uid and scan.frame_of_reference_uid not in (None, frame_uid):
        cause = f"it is in another frame of reference than the scan {scan.source}"
        raise InputError(path, cause, DRAWN_ON_THIS_SCAN)
