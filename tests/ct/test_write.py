from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from shared_models.ct.lesion import read_image
from shared_models.ct.write import write_nifti
from shared_models.errors import InputError
from tests.ct import exports as ex
from tests.ct.exports import CHEST, LESION


@pytest.mark.parametrize("name", ["lungs.nii", "lungs.nii.gz"])
def test_itk_finds_the_array_where_the_scan_is(ct, tmp_path, name):
    write_nifti(read_image(ct), LESION, tmp_path / name)
    image = sitk.ReadImage(tmp_path / name)
    np.testing.assert_array_equal(sitk.GetArrayFromImage(image), LESION)
    corner = image.TransformIndexToPhysicalPoint((26, 20, 11))
    np.testing.assert_allclose(corner, CHEST.position(11, 20, 26), atol=1e-4)


@pytest.mark.parametrize(
    "grid",
    [CHEST[:1], replace(CHEST, steps=np.array([[0, 1, 2.5], *CHEST.steps[1:]]))],
    ids=["one slice", "tilted"],
)
def test_round_trip(tmp_path, grid):
    scan = read_image(ex.save_series(ex.ct_slices(grid), tmp_path / "ct"))
    write_nifti(scan, ex.all_hu(scan), tmp_path / "a.nii")
    ex.assert_is(read_image(tmp_path / "a.nii"), grid)


def test_slices_after_a_gap_keep_their_places(ct, tmp_path):
    (ct / "001.dcm").unlink()
    write_nifti(read_image(ct), np.delete(LESION, 1, axis=0), tmp_path / "a.nii")
    np.testing.assert_array_equal(
        sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "a.nii")), LESION
    )


@pytest.mark.parametrize(("name", "cause"), [("a.png", "NIfTI"), ("ct/000.dcm/a.nii", "written")])
def test_bad_paths_are_refused(ct, tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        write_nifti(read_image(ct), LESION, tmp_path / name)
