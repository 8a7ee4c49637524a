import os
import shutil

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from shared_models.ct import dicom_frames
from shared_models.ct.lesion import read_image
from tests.ct import exports as ex
from tests.ct.exports import CHEST, LESION, assert_is, ct_slices, read, refusal, save, save_series


def test_names_folders_and_clutter_change_nothing(tmp_path):
    slices = ct_slices()
    for name, z in enumerate(np.random.default_rng(0).permutation(len(slices))):
        save(slices[z], tmp_path / f"a{name % 3}" / "b c" / f"IM{name}{['', '.1', '.png'][z % 3]}")
    save(ex.instance(uid.MediaStorageDirectoryStorage), tmp_path / "DICOMDIR")
    ex.cut(save(ex.instance(uid.XRayRadiationDoseSRStorage), tmp_path / "dose.dcm"), -9)
    save(ex.seg({"lesion": LESION}), tmp_path / "seg.dcm")
    (tmp_path / "notes.xml").write_text("<report/>")
    (tmp_path / "._IM1.dcm").write_bytes(b"\0\5\26\7")
    (tmp_path / "empty").touch()
    (tmp_path / "a0" / "up").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    Image.new("L", (8, 8)).save(tmp_path / "thumbnail.jpg")
    assert_is(read_image(tmp_path))


@pytest.mark.parametrize("numbers", [[None] * 12, [1] * 12, [5, 2, 9, 1, 0, 7, 3, 3, 8, 4, 6, 99]])
def test_instance_numbers_are_not_trusted(tmp_path, numbers):
    slices = ct_slices()
    for dataset, number in zip(slices, numbers, strict=True):
        dataset.InstanceNumber = number
    assert_is(read_image(save_series(slices, tmp_path)))


def test_copies_are_dropped_even_under_new_uids(ct):
    shutil.copytree(ct, ct / "again")
    save(ct_slices()[5], ct / "resent")
    assert_is(read_image(ct))


@pytest.mark.parametrize(
    "changes",
    [
        {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
        {"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]},
        {"ImageType": ["DERIVED", "SECONDARY", "OTHER", "CT_SOM5 PROT"]},
        {"ImageType": ["DERIVED", "SECONDARY", "DOSE_INFO"]},
        {"SOPClassUID": uid.SecondaryCaptureImageStorage},
        {"ImagePositionPatient": None},
        {"PixelSpacing": [3, 3]},
    ],
    ids=str,
)
def test_a_localizer_or_report_inside_the_series_is_left_out(ct, changes):
    intruder = ct_slices(ex.chest(seed=1))[5]
    intruder.update(changes)
    save(intruder, ct / "0.dcm")
    assert_is(read_image(ct))


def test_a_low_dose_series_is_no_dose_report(tmp_path):
    slices = ct_slices(ImageType=["ORIGINAL", "PRIMARY", "AXIAL", "LOW_DOSE"])
    assert_is(read_image(save_series(slices, tmp_path)))


def test_each_slice_has_its_own_rescale(tmp_path):
    slices = ct_slices()
    for z, dataset in enumerate(slices):
        dataset.RescaleSlope, dataset.RescaleIntercept = 0.5 ** (z % 3), -1000 - 7 * z
        ex.set_pixels(dataset, ((CHEST.voxels[z] + 1000 + 7 * z) * 2 ** (z % 3)).astype("u2"))
    assert_is(read_image(save_series(slices, tmp_path)))


@pytest.mark.parametrize("padding_hu", [-1500, -2048, -3024, -8192, 30000])
def test_padding_reads_as_air(tmp_path, padding_hu):
    padded, clean = CHEST.voxels.copy(), CHEST.voxels.copy()
    padded[:, :5], clean[:, :5] = padding_hu, -1024
    slices = ct_slices(CHEST.holding(padded))
    if padding_hu > 0:
        for dataset in slices:
            dataset.add_new("PixelPaddingValue", "SS", padding_hu + 1024)
    assert_is(read_image(save_series(slices, tmp_path)), CHEST.holding(clean))


def test_negative_padding_stored_unsigned_reads_as_air(tmp_path):
    slices = ct_slices()
    for dataset, hu, outside in zip(slices, CHEST.voxels, ex.OTHER, strict=True):
        ex.set_pixels(dataset, np.where(outside, -2000, hu + 1024).astype(np.uint16))
    clean = CHEST.holding(np.where(ex.OTHER, -1024, CHEST.voxels))
    assert_is(read_image(save_series(slices, tmp_path)), clean)


def test_declared_padding_does_not_erase_water(tmp_path):
    slices = ct_slices()
    for dataset in slices:
        dataset.add_new("PixelPaddingValue", "SS", 1024)
    assert (CHEST.voxels == 0).any()
    assert_is(read_image(save_series(slices, tmp_path)))


@pytest.mark.parametrize(
    "syntax",
    [
        uid.ExplicitVRLittleEndian,
        uid.ImplicitVRLittleEndian,
        uid.DeflatedExplicitVRLittleEndian,
        uid.RLELossless,
        uid.JPEGLSLossless,
    ],
    ids=lambda syntax: syntax.keyword,
)
def test_enhanced_multi_frame(tmp_path, syntax):
    dataset = ex.enhanced_ct()
    if syntax.is_compressed:
        dataset.compress(syntax)
    dataset.file_meta.TransferSyntaxUID = syntax
    assert_is(read_image(save(dataset, tmp_path / "ct")))


@pytest.mark.filterwarnings("ignore:Expected implicit VR")
def test_files_without_preamble_or_meta_information(tmp_path):
    for z, dataset in enumerate(ct_slices()):
        del dataset.file_meta
        dataset.save_as(tmp_path / str(z), implicit_vr=bool(z % 2))
    assert_is(read_image(tmp_path))


def test_jitter_is_evened_out(tmp_path, mask):
    slices, rng = ct_slices(), np.random.default_rng(0)
    for z, dataset in enumerate(slices):
        dataset.ImagePositionPatient = ex.decimals(CHEST.position(z) + rng.uniform(-0.05, 0.05, 3))
        dataset.ImageOrientationPatient = ex.decimals(rng.normal([1, 0, 0, 0, 1, 0], 1e-5))
    lesion = read(save_series(slices, tmp_path / "ct"), mask)
    assert np.ptp(lesion.image.thickness_mm) < 1e-9
    np.testing.assert_array_equal(ex.all_hu(lesion.image), CHEST.voxels)
    np.testing.assert_array_equal(ex.whole_mask(lesion), LESION)


def test_the_first_files_rounding_does_not_turn_the_grid(ct):
    save(ct_slices(ImageOrientationPatient=[1, 0.001, 0, -0.001, 1, 0])[0], ct / "000.dcm")
    assert_is(read_image(ct))


def test_a_slice_of_another_patient_is_refused(ct):
    save(ct_slices(PatientID="p 01")[2], ct / "002.dcm")
    assert_is(read_image(ct))
    save(ct_slices(PatientID="P2")[2], ct / "002.dcm")
    assert "different patients" in refusal(ct).cause


def test_a_file_that_ends_in_zeros_inside_the_lesion_is_refused(ct, mask):
    path = ct / "005.dcm"
    path.write_bytes(path.read_bytes()[:-1000] + bytes(1000))
    assert "-107.50 mm is blank" in refusal(ct, mask).cause


def test_only_the_slices_asked_for_are_decoded(ct, monkeypatch):
    scan, decoded, decode = read_image(ct), [], dicom_frames.stored_frames
    monkeypatch.setattr(
        dicom_frames, "stored_frames", lambda f, at: decoded.append(f.path.stem) or decode(f, at)
    )
    np.testing.assert_array_equal(scan.read_hu([7, 2]), CHEST.voxels[[7, 2]])
    assert decoded == ["007", "002"]
    decoded.clear()
    read_image(ct)
    assert len(decoded) == 1


def test_identifiers_are_kept_but_not_printed(ct):
    scan = read_image(ct)
    assert scan.patient_id == "P1"
    assert "P1" not in repr(scan).replace(str(ct), "")


class TestSeveralSeries:
    OTHER = ex.chest(seed=1)

    @pytest.fixture(autouse=True)
    def second(self, ct):
        more = {"SeriesInstanceUID": "1.2.7", "SeriesNumber": 3, "SeriesDescription": "Lung  B70f"}
        save_series(ct_slices(self.OTHER, **more), ct / "second")

    @pytest.mark.parametrize("wanted", [None, "4"])
    def test_are_listed(self, ct, wanted):
        error = refusal(ct, series=wanted)
        assert all(part in error.cause for part in ("number 2", ex.SERIES_UID, "B70f", "12 slices"))
        assert "`series`" in error.fix

    @pytest.mark.parametrize("wanted", ["3", "1.2.7", "lung b70F"])
    def test_are_picked_by_number_uid_or_description(self, ct, wanted):
        assert_is(read_image(ct, wanted), self.OTHER)

    def test_with_one_number_need_the_uid(self, ct):
        save_series(ct_slices(SeriesInstanceUID="1.2.6"), ct / "follow-up")
        assert "2 of its CT series answer to '2'" in refusal(ct, series="2").cause

    def test_do_not_suffer_from_each_others_damage(self, ct):
        ex.cut(ct / "second" / "003.dcm", -10)
        assert_is(read_image(ct, "2"))
        assert "truncated" in refusal(ct, series="3").cause


@pytest.mark.parametrize("offset_mm", [0, 0.1])
def test_two_different_slices_at_one_position_are_refused(ct, offset_mm):
    save(ct_slices(ex.chest(seed=1).moved([0, 0, offset_mm]))[1], ct / "other-phase")
    cause = refusal(ct).cause
    assert all(part in cause for part in ("two different slices", "001.dcm", "other-phase"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"Modality": "MR"}, "not axial CT: it holds MR (12)"),
        ({"Modality": "PT", "SOPClassUID": uid.PositronEmissionTomographyImageStorage}, "Positron"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0, -1]}, "not axial"),
        ({"PixelSpacing": None}, "pixel spacing"),
        ({"PixelSpacing": [700, 700]}, "700 x 700 mm"),
        ({"ImageOrientationPatient": [1, 0, 0, 0.3, 0.95, 0]}, "right angles"),
        ({"ImagePositionPatient": [0, 0, 1e30]}, "out of range"),
        ({"RescaleIntercept": None, "RescaleSlope": None}, "can't be HU"),
        ({"RescaleIntercept": 0}, "can't be HU"),
        ({"RescaleIntercept": -2048}, "can't be HU"),
        ({"RescaleSlope": 10}, "can't be HU"),
        ({"RescaleSlope": 0}, "can't be HU"),
        ({"RescaleType": "MGML"}, "MGML, not HU"),
    ],
    ids=str,
)
def test_what_is_not_ct_in_hu_is_refused(tmp_path, changes, cause):
    slices = ct_slices()
    for dataset in slices:
        dataset.update(changes)
    assert cause in refusal(save_series(slices, tmp_path)).cause


@pytest.mark.parametrize("intercept", [None, 0])
def test_one_slice_without_its_rescale_is_refused_when_read(ct, intercept):
    save(ct_slices(RescaleIntercept=intercept)[2], ct / "002.dcm")
    with pytest.raises(ex.InputError, match=r"002\.dcm.*can't be HU"):
        read_image(ct).read_hu([2])


def test_two_grids_in_one_series_are_refused(tmp_path):
    slices = ct_slices()[:7] + ct_slices(PixelSpacing=[0.5, 0.5])[7:]
    assert "differ in size" in refusal(save_series(slices, tmp_path)).cause


@pytest.mark.parametrize(
    "syntax", [uid.ExplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless]
)
def test_a_file_cut_anywhere_is_refused_though_its_slice_is_never_read(tmp_path, syntax):
    slices = ct_slices(CHEST[:3])
    if syntax.is_compressed:
        slices[0].compress(syntax)
    slices[0].file_meta.TransferSyntaxUID = syntax
    path = save_series(slices, tmp_path) / "000.dcm"
    size = path.stat().st_size
    for kept in [*range(size - 4, 800, -97), *range(800, -1, -2)]:
        error = refusal(ex.cut(path, kept).parent)
        assert (error.source, "truncated" in error.cause) == (str(path), True), kept


def test_paths_that_hold_no_scan(tmp_path):
    assert "no such file" in refusal(tmp_path / "absent").cause
    assert "no DICOM files" in refusal(tmp_path).cause
    (tmp_path / "export.zip").write_bytes(b"PK\3\4" * 99)
    assert "unzipped" in refusal(tmp_path / "export.zip").fix
    os.mkfifo(tmp_path / "pipe.nii")
    assert "not a file" in refusal(tmp_path / "pipe.nii").cause
