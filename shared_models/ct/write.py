"""Saving an array on a scan's grid as NIfTI."""

import gzip
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.typing import NDArray

from shared_models.ct.folders import split_name
from shared_models.ct.geometry import even_positions, nearest
from shared_models.ct.limits import check_shape
from shared_models.ct.placing import scan_plane
from shared_models.ct.scan import Scan
from shared_models.ct.volume import RAS_TO_LPS
from shared_models.errors import InputError
from shared_models.storage import write_atomically

MAX_SHEAR_MM = 1e-3


def write_nifti(scan: Scan, volume: NDArray[Any], path: Path, *, note: str = "") -> None:
    """Save a (z, y, x) array where `scan` lies in the patient.

    NIfTI has one slice spacing, so an uneven scan is saved at its finest, from the nearest slices.
    `note` is ASCII, and its first 80 characters go into the header.
    """
    if volume.shape != scan.shape:
        raise ValueError(f"an array of {volume.shape} is not on a grid of {scan.shape}")
    if split_name(path)[1] != "NIfTI":
        raise InputError(path, "this is not the name of a NIfTI file", "End it in .nii.gz or .nii")
    if even_positions(scan.positions_mm) is None:
        count = round(np.ptp(scan.heights_mm) / np.diff(scan.heights_mm).min()) + 1
        check_shape(scan.source, (count, *scan.shape[1:]))
        even_mm = np.linspace(scan.heights_mm[0], scan.heights_mm[-1], count)
        volume = volume[nearest(scan.heights_mm, even_mm)]
    first_mm, last_mm = scan.positions_mm[[0, -1]]
    steps = len(volume) - 1
    step_mm = (last_mm - first_mm) / steps if steps else scan.normal * scan.lone_slice_mm
    affine = np.eye(4)
    affine[:3] = np.column_stack([*scan_plane(scan).steps_mm[::-1], step_mm, first_mm])
    voxels = volume.astype(np.uint8) if volume.dtype == bool else volume
    image = nibabel.Nifti1Image(voxels.T, RAS_TO_LPS @ affine, dtype=voxels.dtype)
    image.set_sform(image.affine, "scanner")
    # A qform can't hold the shear of a tilted gantry.
    if np.linalg.norm(np.cross(step_mm, scan.normal)) < MAX_SHEAR_MM:
        image.set_qform(image.affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = note
    content = image.to_bytes()
    try:
        zipped = path.suffix.lower() == ".gz"
        write_atomically(path, gzip.compress(content, 1, mtime=0) if zipped else content)
    except OSError as error:
        raise InputError(
            path, f"it can't be written ({error.strerror})", "Check the path"
        ) from error
