import numpy as np
import pytest
from PIL import Image

from shared_models.ct.discover import find_scans
from shared_models.ct.lesion import read_lesion
from shared_models.errors import InputError
from tests.ct import exports as ex
from tests.ct.exports import CHEST, assert_is, ct_slices, save_series


def test_each_series_volume_and_picture_is_a_case(tmp_path):
    other = ex.chest(seed=1)
    for z, dataset in enumerate(ct_slices()):
        ex.save(dataset, tmp_path / "a" / f"part{z % 2}" / str(z))
    save_series(ct_slices(other, SeriesInstanceUID="1.7"), tmp_path / "a" / "part0")
    save_series(ct_slices(SeriesInstanceUID="1.8", Modality="PT"), tmp_path / "pet")
    scout = ct_slices(SeriesInstanceUID="1.9", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    save_series(scout[:1], tmp_path / "scout")
    ex.save_volume(CHEST, tmp_path / "v.1.nii.gz")
    for path in (tmp_path / "w.png", tmp_path / "a" / "part0" / "thumbnail.png"):
        Image.fromarray(CHEST.voxels[0].astype(np.uint8)).save(path)

    cases = find_scans(tmp_path)

    assert [(c.case_id, c.patient_id, c.series, c.label) for c in cases] == [
        ("P1", "P1", ex.SERIES_UID, None),
        ("P1#2", "P1", "1.7", None),
        ("v.1", "v.1", None, None),
        ("w", "w", None, None),
    ]
    for case, grid in zip(cases[:3], (CHEST, other, CHEST), strict=True):
        assert_is(read_lesion(case).image, grid)


def test_a_damaged_series_is_found_and_then_refused(ct):
    ex.cut(ct / "003.dcm", -2)
    (case,) = find_scans(ct)
    with pytest.raises(InputError, match="truncated"):
        read_lesion(case)


@pytest.mark.parametrize(("name", "cause"), [(".", "holds no"), ("absent", "can't be listed")])
def test_a_folder_without_scans_is_refused(tmp_path, name, cause):
    with pytest.raises(InputError, match=cause):
        find_scans(tmp_path / name)


def test_a_series_with_no_readable_header_is_found_and_then_refused(tmp_path):
    ex.cut(ex.save(ct_slices()[0], tmp_path / "lost" / "0.dcm"), 420)
    (case,) = find_scans(tmp_path)
    assert case.case_id == "lost"
    with pytest.raises(InputError, match="truncated"):
        read_lesion(case)
