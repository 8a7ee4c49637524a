"""Files past a limit are refused before they are unpacked."""

import gzip
import io
import os
import struct
import tracemalloc
import zipfile
import zlib

import nibabel
import numpy as np
import pytest
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate

from shared_models.ct import dicom_file, table
from shared_models.ct.folders import files_under
from shared_models.ct.lesion import read_image
from shared_models.ct.limits import MAX_FILE_BYTES, MB
from shared_models.ct.sheet import read_sheet
from shared_models.errors import InputError
from tests.ct import exports as ex


def cause_in_little_memory(read, *arguments):
    def cause():
        with pytest.raises(InputError) as caught:
            read(*arguments)
        return caught.value.cause

    cause()  # imports take memory too
    tracemalloc.start()
    try:
        found = cause()
        assert tracemalloc.get_traced_memory()[1] < 16 * MB
    finally:
        tracemalloc.stop()
    return found


def deflated_zeros(start, megabytes):
    """A raw deflate stream. After a full flush each block stands alone, so one can be repeated."""
    packer = zlib.compressobj(9, wbits=-zlib.MAX_WBITS)
    first = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    block = packer.compress(bytes(MB)) + packer.flush(zlib.Z_FULL_FLUSH)
    return first + block * megabytes + packer.flush()


@pytest.mark.parametrize("name", ["000.dcm", "a.nii", "a.nrrd", "a.png"])
def test_a_huge_file(ct, name):
    (ct / name).touch()
    os.truncate(ct / name, MAX_FILE_BYTES + 1)
    assert "limit" in cause_in_little_memory(read_image, ct if name == "000.dcm" else ct / name)


def test_a_huge_file_that_is_no_slice_is_passed_over(ct):
    os.truncate(ex.save(ex.instance(uid.RawDataStorage), ct / "raw"), MAX_FILE_BYTES + 1)
    ex.assert_is(read_image(ct))


@pytest.mark.parametrize("claim", [{"Rows": 60_000}, {"NumberOfFrames": 10**9}], ids=str)
def test_a_dicom_header_that_claims_too_much(tmp_path, claim):
    dataset = ex.enhanced_ct()
    dataset.update(claim)
    assert "limit" in cause_in_little_memory(read_image, ex.save(dataset, tmp_path / "a"))


@pytest.mark.parametrize(
    ("element", "cause"), [(b"", "blank"), (b"\x29\0\0\x10OB\0\0\0\0\0\x20", "limit")]
)
def test_a_dicom_header_that_never_ends(ct, element, cause):
    path = ct / "000.dcm"
    path.write_bytes(path.read_bytes().partition(b"\xe0\x7f\x10\x00")[0] + element)
    os.truncate(path, 1024 * MB)
    assert cause in cause_in_little_memory(read_image, ct)


@pytest.mark.slow
def test_a_deflated_dicom_bomb(tmp_path):
    dataset = ex.ct_slices()[0]
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    path = ex.save(dataset, tmp_path / "a")
    meta = path.read_bytes()[: dicom_file.read_dicom(path).body_at]
    path.write_bytes(meta + deflated_zeros(b"", 8000))
    assert "limit of 512 MB" in cause_in_little_memory(read_image, path)


@pytest.mark.parametrize(
    ("syntax", "kind", "marker", "offset", "claim"),
    [
        (
            uid.JPEG2000Lossless,
            "JPEG2000",
            b"\xff\x4f\xff\x51",
            8,
            struct.pack(">2L", 60000, 60000),
        ),
        (uid.JPEGLosslessSV1, "JPEG", b"\xff\xc0", 5, struct.pack(">2H", 60000, 60000)),
    ],
    ids=["JPEG 2000", "JPEG"],
)
def test_a_compressed_frame_larger_than_its_header_says(
    tmp_path, syntax, kind, marker, offset, claim
):
    Image.new("L", (27, 21)).save(stream := io.BytesIO(), kind)
    frame = bytearray(stream.getvalue())
    at = frame.index(marker) + offset
    frame[at : at + len(claim)] = claim
    dataset = ex.ct_slices()[0]
    dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate([bytes(frame)]), syntax
    assert "not of the size" in cause_in_little_memory(read_image, ex.save(dataset, tmp_path / "a"))


@pytest.mark.parametrize(
    ("shape", "dtype", "cause"),
    [
        ((30_000, 30_000, 100), "i2", "limit"),
        ((1024, 1024, 1024), "f8", "limit"),
        ((1024, 1024, 1024), "i2", "truncated"),
        ((512, 512, 100, 9000), "i2", "9000 volumes"),
    ],
)
def test_a_nifti_that_claims_too_much(ct, tmp_path, shape, dtype, cause):
    header = nibabel.Nifti1Image(np.zeros((1, 1, 1), dtype), np.eye(4)).header
    header.set_data_shape(shape)
    path = tmp_path / "a.nii.gz"
    path.write_bytes(gzip.compress(b"")[:10] + deflated_zeros(header.binaryblock, 100))
    assert cause in cause_in_little_memory(read_image, path)
    assert cause in cause_in_little_memory(ex.read, ct, path)


@pytest.mark.parametrize(
    ("sizes", "cause"), [(b"4000 4000 4000", "limit"), (b"1024 1024 1024", "before its voxels")]
)
def test_a_nrrd_that_claims_too_much(tmp_path, sizes, cause):
    path = ex.save_volume(ex.CHEST, tmp_path / "a.nrrd")
    path.write_bytes(path.read_bytes().replace(b"27 21 12", sizes))
    assert cause in cause_in_little_memory(read_image, path)


def test_a_picture_bomb(tmp_path):
    Image.new("1", (5000, 5000)).save(tmp_path / "a.png")
    assert "limit" in cause_in_little_memory(read_image, tmp_path / "a.png")


def test_too_many_files(ct):
    assert len(files_under(ct, limit=13)) == 12
    with pytest.raises(InputError, match="limit of 10 files"):
        files_under(ct, limit=10)


def test_a_huge_sheet(tmp_path):
    (path := tmp_path / "cases.csv").touch()
    os.truncate(path, table.MAX_SHEET_BYTES + 1)
    assert "limit of 32 MB" in cause_in_little_memory(read_sheet, path, {})


def test_a_workbook_bomb(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/sharedStrings.xml", "w") as member,
    ):
        member.writelines([bytes(MB)] * 129)
    assert "limit of 128 MB" in cause_in_little_memory(read_sheet, tmp_path / "a.xlsx", {})


def test_too_many_rows(tmp_path):
    (path := tmp_path / "a.csv").write_text("patient_id,image,label\n" + "p,i,l\n" * 100_001)
    with pytest.raises(InputError, match="limit of 100,000 rows"):
        read_sheet(path, {})
