"""Public files whose right answers are known."""

import numpy as np
import pydicom
import pytest

from shared_models.ct.discover import find_scans
from shared_models.ct.identity import fingerprint
from shared_models.ct.lesion import read_image, read_lesion
from shared_models.ct.sheet import read_sheet
from shared_models.ct.write import write_nifti
from tests.ct.exports import all_hu, cut, read, refusal

LOSSLESS = [
    "BigEndianExplicit",
    "DeflatedExplicitVRLittleEndian",
    "JPEG2000LosslessOnly",
    "JPEGLSLossless",
    "JPEGProcess14",
    "JPEGProcess14SV1",
    "LittleEndianImplicit",
    "RLELossless",
]
LOSSY = ["JPEG2000", "JPEGLSLossy", "JPEGProcess1", "JPEGProcess2_4"]
LABELS = {name: name for name in ("benign", "malignant", "normal")}


def lesion_hu(lesion):
    return lesion.image.read_hu(lesion.slices)[lesion.mask.voxels]


@pytest.fixture
def encoded(data):
    return lambda name: data / "encodings" / f"{name}.dcm"


@pytest.mark.parametrize("name", LOSSLESS + LOSSY)
def test_encodings(encoded, tmp_path, name):
    stored = pydicom.dcmread(encoded("LittleEndianExplicit")).pixel_array
    error_hu = np.abs(
        all_hu(read_image(encoded(name))) - np.where(stored == -2000, 0, stored) + 1024
    )
    assert error_hu.max() == 0 if name in LOSSLESS else 0 < error_hu.mean() < 20
    (tmp_path / "cut").write_bytes(encoded(name).read_bytes())
    assert "truncated" in refusal(cut(tmp_path / "cut", -2000)).cause


@pytest.mark.parametrize("name", ["JPEGProcess6_8", "JPEGProcess10_12"])
def test_retired_encodings_are_refused_by_name(encoded, name):
    assert "Process" in refusal(encoded(name)).cause


@pytest.mark.parametrize("offset", [2, 3, 5, 20, 21, 24, 29])
def test_a_damaged_jpeg_header_does_not_abort_the_process(encoded, tmp_path, offset):
    content = bytearray(encoded("JPEGProcess14SV1").read_bytes())
    start = content.index(b"\xff\xd8\xff\xe0")
    content[start + 11] = 8  # a JFIF version that doesn't exist, which is harmless
    (path := tmp_path / "a").write_bytes(content)
    assert fingerprint(read_image(path)) == fingerprint(read_image(encoded("RLELossless")))
    content[start + offset] = 32
    path.write_bytes(content)
    assert "damaged" in refusal(path).cause


@pytest.mark.parametrize("name", ["liver.dcm", "liver_seg.nrrd"])
def test_seg_and_nrrd(data, name):
    hu = lesion_hu(read(data / "seg" / "ct-3slice", data / "seg" / name))
    assert hu.size == 107_098
    assert 30 < hu.mean() < 70  # unenhanced liver, so the mask isn't mirrored


@pytest.mark.slow
def test_lidc_crops_are_their_series(data, series):
    folder = series("lidc-0012")
    hu = lesion_hu(read(folder, data / "lidc-nodules" / "mask" / "LIDC-IDRI-0012_R_4.nii.gz"))
    assert (hu.size, hu.mean()) == (682, pytest.approx(-215.58, abs=0.01))
    cases = read_sheet(data / "lidc-nodules" / "cases.csv", LABELS).cases
    crops = [case for case in cases if case.patient_id == "LIDC-IDRI-0012"]
    assert len(crops) == 8
    for case in crops:
        np.testing.assert_array_equal(
            lesion_hu(read(folder, case.mask)), lesion_hu(read_lesion(case))
        )
    assert all_hu(read_image(folder)).min() == -1024


@pytest.mark.slow
def test_a_planning_systems_rtstruct(series):
    folder = series("4d-lung-113")
    hu = lesion_hu(read(folder, folder / "rtstruct.dcm", roi="Tumor_c40"))
    assert (hu.size, hu.mean()) == (23_611, pytest.approx(-21.7, abs=0.05))
    assert "4 structures" in refusal(folder, folder / "rtstruct.dcm").cause
    other = series("lidc-0012")
    assert "another patient" in refusal(other, folder / "rtstruct.dcm", roi="Tumor_c40").cause


def test_two_kernels_of_one_study(series, tmp_path):
    folder = series("lung-dx-a0002")
    assert "B70f" in refusal(folder).cause
    cases = find_scans(folder)
    assert [case.patient_id for case in cases] == ["Lung_Dx-A0002"] * 2
    sharp, smooth = (read_lesion(case).image for case in cases)
    assert sharp.shape == smooth.shape == (30, 512, 512)
    write_nifti(sharp, all_hu(sharp), tmp_path / "a.nii")
    assert fingerprint(read_image(tmp_path / "a.nii")) == fingerprint(sharp) != fingerprint(smooth)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "count"), [("lidc-nodules", 766), ("iq-slices", 863)])
def test_every_labelled_case_is_read_and_distinct(data, name, count):
    sheet = read_sheet(data / name / "cases.csv", LABELS)
    assert len({fingerprint(read_lesion(case).image) for case in sheet.cases}) == count
