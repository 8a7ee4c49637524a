"""From a row of the sheet to its image, mask and slices."""

from pathlib import Path

import numpy as np

from shared_models.ct.case import Case
from shared_models.ct.folders import split_name
from shared_models.ct.limits import EXPORT_AGAIN, check_file, reading
from shared_models.ct.mask import read_mask
from shared_models.ct.picture import read_picture
from shared_models.ct.placing import missing_slice
from shared_models.ct.scan import Lesion, Mask, Picture, Scan
from shared_models.ct.slices import slice_runs
from shared_models.ct.volume import read_volume_scan
from shared_models.errors import InputError

BLANK_HU = -1000.0
MIN_BLANK_VOXELS = 10


def read_image(path: Path, series: str | None = None) -> Scan | Picture:
    """Open a DICOM folder or file, a NIfTI or NRRD volume, or a PNG or JPEG slice.

    A DICOM scan decodes slices only when asked, so its `read_hu` may raise `InputError` too.
    """
    with reading(path, "an image"):
        if not path.is_dir():
            check_file(path)
            if (kind := split_name(path)[1]) != "DICOM":
                return read_picture(path) if kind == "picture" else read_volume_scan(path)
    # Importing pydicom takes longer than reading a cropped volume does.
    from shared_models.ct.dicom_series import read_series

    with reading(path, "DICOM"):
        return read_series(path, series)


def read_lesion(case: Case, image: Scan | Picture | None = None) -> Lesion:
    """What `case` points at. Rows that share a scan may pass in `image`, read once."""
    image = image or read_image(case.image, case.series)
    if case.roi and not case.mask:
        raise InputError(
            case.image, f"`roi` is {case.roi!r}, but there is no mask", "Give the mask's file too"
        )
    if isinstance(image, Picture):
        if case.mask:
            raise InputError(
                case.mask,
                f"a mask can't be placed on {image.source}, a picture without geometry",
                "Give the scan as DICOM, NIfTI or NRRD, or leave the mask out",
            )
        return Lesion(image=image, slices=(0,))
    if case.mask:
        mask = read_mask(case.mask, image, case.roi)
        _check_no_gap(image, range(mask.slices[0], mask.slices[-1] + 1))
        _check_not_blank(image, mask)
        return Lesion(image=image, mask=mask, slices=mask.slices)
    runs = slice_runs(case.slices, image) if case.slices else []
    for run in runs:
        _check_no_gap(image, run)
    return Lesion(image=image, slices=tuple(sorted({at for run in runs for at in run})))


def _check_no_gap(scan: Scan, run: range) -> None:
    if (gaps := np.flatnonzero(scan.gaps[run.start : run.stop - 1])).size:
        raise missing_slice(scan, run.start + int(gaps[0]))


def _check_not_blank(scan: Scan, mask: Mask) -> None:
    """An interrupted copy can leave a file of full length that ends in zeros, which read as air."""
    blank = []
    for at, voxels in zip(mask.slices, mask.voxels, strict=True):
        hu = scan.read_hu([at])[0][voxels]
        if hu.min() == hu.max() <= BLANK_HU and hu.size >= MIN_BLANK_VOXELS:
            blank.append(at)
    if 0 < len(blank) < len(mask.slices):
        cause = f"its slice at {scan.heights_mm[blank[0]]:.2f} mm is blank inside the lesion"
        raise InputError(scan.source, cause, EXPORT_AGAIN)
