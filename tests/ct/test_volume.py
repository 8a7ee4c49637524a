import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from shared_models.ct.lesion import read_image
from tests.ct.exports import CHEST, assert_is, cut, refusal, save_volume


@pytest.fixture
def nifti(tmp_path):
    return nibabel.load(save_volume(CHEST, tmp_path / "plain.nii"))


def saved(image, tmp_path):
    nibabel.save(image, path := tmp_path / "changed.nii")
    return path


def test_ras_storage(nifti, tmp_path):
    ras = nibabel.as_closest_canonical(nifti)
    assert nibabel.aff2axcodes(nifti.affine) != nibabel.aff2axcodes(ras.affine)
    assert_is(read_image(saved(ras, tmp_path)))


def test_itks_nifti_under_a_name_in_capitals(tmp_path):
    sitk.WriteImage(sitk.ReadImage(save_volume(CHEST, tmp_path / "a.nrrd")), tmp_path / "a.nii.gz")
    assert_is(read_image((tmp_path / "a.nii.gz").rename(tmp_path / "B.NII.GZ")))


def test_nrrd_in_ras(tmp_path):
    header = (
        "NRRD0004\ntype: short\ndimension: 3\nspace: right-anterior-superior\nsizes: 27 21 12\n"
        "space directions: (-0.7,0,0) (0,-0.9,0) (0,0,2.5)\nspace origin: (9,7.5,-120)\n"
        "endian: big\nencoding: raw\n\n"
    )
    (path := tmp_path / "a.nrrd").write_bytes(
        header.encode() + CHEST.voxels.astype(">i2").tobytes()
    )
    assert_is(read_image(path))
    assert "truncated" in refusal(cut(path, -2)).cause


def test_scaled_big_endian_nifti_2_with_a_fourth_axis_of_one(nifti, tmp_path):
    stored = (2 * (CHEST.voxels.T[..., None] + 1024)).astype(">u2")
    image = nibabel.Nifti2Image(stored, nifti.affine, nibabel.Nifti2Header(endianness=">"))
    image.set_data_dtype(">u2")
    image.header.set_slope_inter(0.5, -1024)
    assert_is(read_image(saved(image, tmp_path)))


def test_a_qform_in_metres(nifti, tmp_path):
    image = nibabel.Nifti1Image(CHEST.voxels.T, None)
    image.set_qform(np.diag([1e-3, 1e-3, 1e-3, 1]) @ nifti.affine, "scanner")
    image.header.set_xyzt_units("meter")
    assert_is(read_image(saved(image, tmp_path)))


def test_a_volume_without_orientation_is_refused(tmp_path):
    path = saved(nibabel.Nifti1Image(CHEST.voxels.T, None), tmp_path)
    assert "where its voxels lie" in refusal(path).cause
    header = b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 1 1 1\nencoding: raw\n\n\0"
    (path := tmp_path / "a.nrrd").write_bytes(header)
    assert "where its voxels lie" in refusal(path).cause


def test_several_volumes_in_a_file_are_refused(nifti, tmp_path):
    assert "2 volumes" in refusal(saved(nibabel.concat_images([nifti] * 2), tmp_path)).cause
    twice = CHEST.holding(np.stack([CHEST.voxels] * 2, axis=-1))
    assert "2 volumes" in refusal(save_volume(twice, tmp_path / "a.nrrd")).cause


@pytest.mark.parametrize(
    "change",
    [
        lambda hu: hu + 1024,
        lambda hu: (hu - hu.mean()) / hu.std(),
        lambda hu: ((hu + 1000) / 1200 * 255).astype(np.uint8),
        lambda hu: np.where(hu < -900, -2000, hu + 1024),
        lambda hu: hu * 10,
    ],
    ids=["no intercept", "standardised", "windowed", "no intercept, padded", "scaled"],
)
def test_values_that_cannot_be_hu_are_refused(tmp_path, change):
    path = save_volume(CHEST.holding(change(CHEST.voxels)), tmp_path / "a.nii")
    assert "can't be HU" in refusal(path).cause


def test_values_that_are_not_numbers_are_refused(tmp_path):
    hu = CHEST.voxels.astype(np.float32)
    hu[0, 0, 0] = np.nan
    assert "not numbers" in refusal(save_volume(CHEST.holding(hu), tmp_path / "a.nii")).cause


def test_metal_is_hu(tmp_path):
    hu = CHEST.voxels.copy()
    hu[:, 3:6, 3:6] = np.arange(9000, 9009).reshape(3, 3)
    assert_is(read_image(save_volume(CHEST.holding(hu), tmp_path / "a.nii")), CHEST.holding(hu))


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd"])
@pytest.mark.parametrize("kept", [0, 100, 3000, -20])
def test_a_truncated_volume_is_refused(tmp_path, name, kept):
    assert "truncated" in refusal(cut(save_volume(CHEST, tmp_path / name), kept)).cause


def test_a_wrong_checksum_is_refused(tmp_path):
    content = bytearray((path := save_volume(CHEST, tmp_path / "a.nii.gz")).read_bytes())
    content[-6] ^= 1
    path.write_bytes(content)
    assert "damaged" in refusal(path).cause
