import numpy as np
import pytest
from PIL import Image

from shared_models.ct.identity import fingerprint, patient_key
from shared_models.ct.lesion import read_image
from tests.ct import exports as ex
from tests.ct.exports import CHEST, save_volume


def digest(path):
    return fingerprint(read_image(path))


def test_one_scan_has_one_fingerprint(ct, tmp_path):
    anonymised = ex.ct_slices(CHEST.moved([5, 5, 5]), PatientID="X", SeriesInstanceUID="1.9")
    copies = [
        ex.save_series(anonymised[::-1], tmp_path / "again"),
        ex.save(ex.enhanced_ct(), tmp_path / "enhanced"),
        save_volume(CHEST.stored((1, 2, 0), (-1, 1, -1)), tmp_path / "a.nii.gz"),
        save_volume(CHEST.holding(CHEST.voxels.astype(float)), tmp_path / "a.nrrd"),
    ]
    assert {digest(path) for path in copies} == {digest(ct)}


def test_padding_is_no_part_of_it(tmp_path):
    grids = [CHEST.holding(np.where(ex.OTHER, air, CHEST.voxels)) for air in (-1000, -1024, -3024)]
    assert len({digest(save_volume(grid, tmp_path / "a.nii")) for grid in grids}) == 1


def test_small_scans_that_differ_in_one_voxel_differ(ct, tmp_path):
    hu = CHEST.voxels.copy()
    hu[0, 0, 0] += 1
    assert digest(save_volume(CHEST.holding(hu), tmp_path / "a.nii")) != digest(ct)


def test_pictures(tmp_path):
    picture = Image.fromarray(CHEST.voxels[0].astype(np.uint8))
    picture.save(tmp_path / "a.png")
    picture.convert("RGB").save(tmp_path / "b.png")
    picture.rotate(180).save(tmp_path / "c.png")
    assert digest(tmp_path / "a.png") == digest(tmp_path / "b.png") != digest(tmp_path / "c.png")


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [("007", "7", True), ("p 01", "P1", True), ("10", "1", False), ("1-01", "11", False)],
)
def test_patient_keys(one, other, same):
    assert (patient_key(one) == patient_key(other)) == same
