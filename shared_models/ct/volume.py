"""NIfTI and NRRD files, as upright voxels in LPS millimetres."""

import gzip
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shared_models.ct import geometry
from shared_models.ct.folders import split_name
from shared_models.ct.geometry import Plane, check_positions
from shared_models.ct.hounsfield import check_finite, check_hu, spread_slices, without_padding
from shared_models.ct.limits import (
    EXPORT_AGAIN,
    MAX_FILE_BYTES,
    MB,
    check_bytes,
    check_file,
    check_shape,
    reading,
)
from shared_models.ct.scan import Scan
from shared_models.errors import InputError

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
NIFTI_UNITS_MM = {"meter": 1000.0, "micron": 0.001}
MAX_GZIP_RATIO = 1100
MAX_NRRD_HEADER_BYTES = MB
SAMPLED_SLICES = 5

_Stored = tuple[NDArray[Any], NDArray[np.float64], dict[str, str]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Volume:
    """A file's voxels, in the storage order of a `Scan`."""

    layers: NDArray[Any]
    """(layers, z, y, x). Only a segmentation whose segments overlap has more than one layer."""
    plane: Plane
    positions_mm: NDArray[np.float64]
    slice_mm: float
    fields: Mapping[str, str]
    """A NRRD's key-value pairs."""


def read_volume(path: Path) -> Volume:
    """Read a NIfTI or NRRD file, whichever way its axes are stored."""
    kind = split_name(path)[1]
    with reading(path, kind):
        layers, affine, fields = _read_nifti(path) if kind == "NIfTI" else _read_nrrd(path)
        check_positions(path, affine)
        if layers.dtype.kind not in "iuf":
            raise InputError(path, "its voxels are not plain numbers", EXPORT_AGAIN)
        steps_mm, origin_mm = affine[:3, 2::-1].T, affine[:3, 3]
        lengths_mm = np.linalg.norm(steps_mm, axis=1)
        if lengths_mm.min() < geometry.MIN_SPACING_MM:
            raise InputError(path, "its voxels have no size", EXPORT_AGAIN)
        # The slices' axis is the one that the most nearly axial pair of axes leaves out.
        directions = steps_mm / lengths_mm[:, None]
        normals = np.cross(directions[[1, 2, 0]], directions[[2, 0, 1]])
        across = int(np.abs(normals[:, 2]).argmax())
        layers = np.moveaxis(layers, 1 + across, 1)
        stored = Plane(layers.shape[2:], np.delete(steps_mm, across, axis=0))
        stored.check(path)
        check_shape(path, layers.shape[1:])
        slice_mm = float(steps_mm[across] @ stored.upright.normal)
        if not geometry.MIN_SPACING_MM <= abs(slice_mm) <= geometry.MAX_SPACING_MM:
            raise InputError(path, f"its slices are {abs(slice_mm):g} mm apart", EXPORT_AGAIN)
        positions_mm = origin_mm + np.outer(np.arange(layers.shape[1]), steps_mm[across])
        order = slice(None, None, 1 if slice_mm > 0 else -1)
        return Volume(
            layers=stored.turn_upright(layers[:, order]),
            plane=stored.upright,
            positions_mm=positions_mm[order] + stored.upright_corner_mm,
            slice_mm=abs(slice_mm),
            fields=fields,
        )


def read_volume_scan(path: Path) -> Scan:
    """A NIfTI or NRRD file of HU as a `Scan`."""
    volume = read_volume(path)
    if len(volume.layers) > 1:
        raise _several_volumes(path, len(volume.layers))
    voxels = volume.layers[0]

    def values(slices: Sequence[int]) -> NDArray[np.float32]:
        return np.ascontiguousarray(voxels[list(slices)], dtype=np.float32)

    if voxels.dtype.kind == "f":
        check_finite(path, voxels)
    check_hu(path, values(spread_slices(len(voxels), SAMPLED_SLICES)))
    return Scan(
        source=path,
        shape=voxels.shape,
        positions_mm=volume.positions_mm,
        y_direction=volume.plane.directions[0],
        x_direction=volume.plane.directions[1],
        pixel_mm=volume.plane.pixel_mm,
        read_hu=lambda slices: without_padding(path, values(slices)),
        lone_slice_mm=volume.slice_mm,
    )


def _read_nifti(path: Path) -> _Stored:
    """Through nibabel, since ITK fills a truncated file with zeros and drops a tilt's shear."""
    import nibabel

    check_file(path)
    zipped = path.name.lower().endswith(".gz")
    with gzip.open(path) if zipped else path.open("rb") as file:
        block = file.read(nibabel.Nifti2Header.sizeof_hdr)
        second = nibabel.Nifti2Header.may_contain_header(block)
        kind = nibabel.Nifti2Header if second else nibabel.Nifti1Header
        if not kind.may_contain_header(block):
            raise ValueError("it has no NIfTI header")
        header = kind(block[: kind.sizeof_hdr], check=False)
        shape = (*header.get_data_shape(), 1, 1)
        if (count := math.prod(shape[3:])) != 1:
            raise _several_volumes(path, count)
        dtype, start = (
            header.get_data_dtype(),
            max(header.get_data_offset(), kind.single_vox_offset),
        )
        _check_claim(path, shape[:3], dtype.itemsize, zipped=zipped)
        voxels = np.empty(shape[2::-1], dtype)
        file.seek(start)
        if any(file.readinto(part.view(np.uint8).data) < part.nbytes for part in voxels):
            raise EOFError("it ends before its voxels do")
        file.read(1)  # gzip tests its checksum on reaching the end
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        voxels = voxels.astype(np.float32) * np.float32(slope) + np.float32(intercept or 0)
    if not (header["sform_code"] or header["qform_code"]):
        raise _no_place(path)
    if header["pixdim"][0] != -1:
        header["pixdim"][0] = 1  # the standard reads 0 as 1; nibabel refuses it
    unit_mm = NIFTI_UNITS_MM.get(header.get_xyzt_units()[0], 1.0)
    return voxels[None], RAS_TO_LPS @ header.get_best_affine() * unit_mm, {}


def _read_nrrd(path: Path) -> _Stored:
    import SimpleITK as sitk

    check_file(path)
    with path.open("rb") as file:
        header, blank, _ = file.read(MAX_NRRD_HEADER_BYTES).replace(b"\r", b"").partition(b"\n\n")
    if not (header.startswith(b"NRRD") and blank):
        raise ValueError("it has no whole NRRD header")
    if b"\nspace directions:" not in header:
        raise _no_place(path)
    reader = sitk.ImageFileReader()
    reader.SetImageIO("NrrdImageIO")
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    if reader.GetDimension() != 3:
        raise InputError(path, f"it has {reader.GetDimension()} axes, not 3", "Save one 3D volume")
    count = reader.GetNumberOfComponents()
    voxel_bytes = count * sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    _check_claim(path, reader.GetSize(), voxel_bytes, zipped=b"\nencoding: raw" not in header)
    voxels = sitk.GetArrayFromImage(reader.Execute())
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(reader.GetDirection(), (3, 3)) * reader.GetSpacing()
    affine[:3, 3] = reader.GetOrigin()
    fields = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    return np.moveaxis(voxels.reshape(*voxels.shape[:3], count), -1, 0), affine, fields


def _check_claim(path: Path, shape: Sequence[int], voxel_bytes: int, *, zipped: bool) -> None:
    """Refuse a size past the limits, or more than the file could hold, before it is allocated."""
    # Which axis runs across the slices isn't known yet: the longest may.
    check_shape(path, sorted(shape, reverse=True))
    size = math.prod(shape) * voxel_bytes
    check_bytes(path, size, MAX_FILE_BYTES, "its unpacked size")
    if size > path.stat().st_size * (MAX_GZIP_RATIO if zipped else 1):
        raise EOFError("it ends before its voxels do")


def _several_volumes(path: Path, count: int) -> InputError:
    return InputError(path, f"it holds {count} volumes", "Save one 3D volume in each file")


def _no_place(path: Path) -> InputError:
    return InputError(
        path, "it doesn't say where its voxels lie in the patient", "Save it with its orientation"
    )
