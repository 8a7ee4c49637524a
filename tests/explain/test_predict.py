"""`lungfed predict`'s pages, flags and exports, from files to files."""

import shutil
import subprocess
import sys

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import torch
from PIL import Image

import lungfed as api
from shared_models.bundle import predict as prediction
from shared_models.explain import index
from shared_models.kdbbn.network import BilateralBranchNetwork
from shared_models.preprocess.window import lung_window
from tests.ct.plain_seg import marked_points, source_values
from tests.deployment.parties import lungfed
from tests.explain.untrained import phantom_rows, read_rows, untrained_model, write_rows

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    untrained_model().save(folder := tmp_path_factory.mktemp("model"))
    return folder


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return [row | {"label": ""} for row in phantom_rows(tmp_path_factory.mktemp("phantoms"))]


@pytest.fixture
def dense_is_hot(monkeypatch):
    """The heat map of KDBBN's answer is its image, so the area is whatever is dense."""

    def maps(network, images):
        return images[:, None] * torch.tensor([-1.0, -1.0, 1.0])[:, None, None]

    monkeypatch.setattr(BilateralBranchNetwork, "class_activation_maps", maps)


def itk_series(folder, description=""):
    (folder,) = {p.parent for p in folder.rglob("*.dcm") if description in str(p.parent)}
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def assert_exports_mark_what_is_dense(out, folder, description=""):
    """Returns the marked voxels' (x, y, z) indices, as ITK reads the series."""
    ct = itk_series(folder, description)
    area = sitk.ReadImage(next(out.glob("cases/*.nii.gz")))
    assert area.GetSize() == ct.GetSize()
    assert area.GetSpacing() == pytest.approx(ct.GetSpacing(), abs=1e-3)
    marked = sitk.GetArrayFromImage(sitk.Resample(area, ct, interpolator=sitk.sitkNearestNeighbor))
    hu = sitk.GetArrayFromImage(ct)[marked > 0]
    assert hu.size == sitk.GetArrayFromImage(area).sum() > 0
    assert np.mean(hu > -500) > 0.9
    seg = pydicom.dcmread(next(out.glob("cases/*.dcm")))
    indices = [ct.TransformPhysicalPointToContinuousIndex(p) for p in marked_points(seg).tolist()]
    np.testing.assert_allclose(indices, np.round(indices), atol=0.01)
    assert sorted(np.round(indices)[:, ::-1].tolist()) == np.argwhere(marked).tolist()
    assert sorted(source_values(seg, folder)) == sorted(hu)
    return np.argwhere(marked)[:, ::-1]


@slow
def test_one_scan_with_flipped_axes(model, rows, tmp_path, dense_is_hot):
    image, mask = rows[2]["image"], rows[2]["mask"]
    said = lungfed("predict", model, image, "--mask", mask, "--out", tmp_path)
    (row,) = read_rows(tmp_path / "predictions.csv")
    assert (row["case_id"], row["flags"]) == (image.name, "")
    assert f"kdbbn_IAC: {float(row['kdbbn_IAC']):.3f}" in said
    assert_exports_mark_what_is_dense(tmp_path, image)
    page = next(tmp_path.glob("cases/*.html")).read_text()
    for wanted in ("Not a medical device", "finds IAC", "I-VISTA relied on", "ssf6_kurtosis"):
        assert wanted in page
    assert "Unlike" not in page

    sheet = write_rows(tmp_path / "sheet.csv", rows[2:])
    (from_sheet,) = api.load(model).predict(sheet).probabilities.values()
    assert api.load(model).predict(str(image), mask=str(mask)).probabilities == {
        image.name: from_sheet
    }


@slow
def test_a_real_series_with_a_structure_set(model, series, tmp_path, dense_is_hot):
    folder = series("4d-lung-113")
    options = ("--mask", folder / "rtstruct.dcm", "--roi", "Tumor_c40")
    lungfed("predict", model, folder, *options, "--out", tmp_path)
    assert_exports_mark_what_is_dense(tmp_path, folder, "113/ct")


@slow
def test_one_of_two_real_series_by_its_slices(model, series, tmp_path, dense_is_hot):
    folder = series("lung-dx-a0002")
    found = api.load(model).predict(folder, series=3, slices=13, out=tmp_path)
    assert found.probabilities[folder.name]["ivista_G2"] is None
    assert set(assert_exports_mark_what_is_dense(tmp_path, folder, "B40f")[:, 2]) == {30 - 13}


@slow
def test_a_volume_is_flagged_and_a_picture_has_a_page_but_no_export(model, rows, tmp_path):
    ct = itk_series(rows[0]["image"])
    lesion = sitk.ReadImage(rows[0]["mask"])
    hu = sitk.GetArrayFromImage(ct)
    Image.fromarray(lung_window(hu[len(hu) // 2, 10:-20])).save(tmp_path / "slice.png")
    hu[sitk.GetArrayFromImage(lesion) > 0] = 1500
    (metal := sitk.GetImageFromArray(hu)).CopyInformation(ct)
    sitk.WriteImage(metal, tmp_path / "metal.nii.gz")
    cases = [
        rows[0] | {"case_id": "metal", "image": "metal.nii.gz"},
        {"patient_id": "picture", "image": "slice.png"},
    ]
    out = tmp_path / "out"
    said = lungfed("predict", model, write_rows(tmp_path / "sheet.csv", cases), "--out", out)

    assert "Unlike the training data: 1 of 2" in said
    flag, none = (row["flags"] for row in read_rows(out / "predictions.csv"))
    assert ("ssf0_mean +10.5" in flag, none) == (True, "")
    names = ["0001-metal-high-risk.nii.gz", "0001-metal.html", "0002-picture.html"]
    assert sorted(path.name for path in out.glob("cases/*")) == names
    assert flag in (out / "index.html").read_text()
    assert flag in (out / "cases" / names[1]).read_text()
    assert (out / "cases" / names[2]).read_text().count("<img") == 2


@slow
def test_a_lost_scan_or_a_failed_export_costs_nothing_else(model, rows, tmp_path, monkeypatch):
    lost, unlinked = (shutil.copytree(row["image"], tmp_path / row["site"]) for row in rows[:2])
    for path in unlinked.iterdir():
        dataset = pydicom.dcmread(path)
        del dataset.StudyInstanceUID
        dataset.save_as(path)
    cases = [rows[0] | {"image": lost}, rows[1] | {"image": unlinked}, rows[2]]
    out, explain = tmp_path / "out", prediction.explain

    def lose_a_scan(*arguments):
        assert len(read_rows(out / "predictions.csv")) == 3
        shutil.rmtree(lost)
        return explain(*arguments)

    monkeypatch.setattr(prediction, "explain", lose_a_scan)
    said = lungfed("predict", model, write_rows(tmp_path / "sheet.csv", cases), "--out", out)
    for text in (said, (out / "index.html").read_text()):
        assert "No pictures or high-risk area" in text
        assert "no StudyInstanceUID" in text
    made = [sorted(path.suffix for path in out.glob(f"cases/000{n}-*")) for n in (1, 2, 3)]
    assert made == [[".html"], [".gz", ".html"], [".dcm", ".gz", ".html"]]


@slow
def test_a_worker_that_dies_is_reported(model, rows, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "run_jobs", lambda work, jobs, _: ((job, None) for job in jobs))
    found = api.load(model).predict(rows[0]["image"], mask=rows[0]["mask"], out=tmp_path)
    assert list(found.problems.values()) == [[index.CRASH]]
    page = (tmp_path / "index.html").read_text()
    assert index.CRASH in page
    assert 'href="cases' not in page


@slow
def test_no_pages_writes_the_scores_alone(model, rows, tmp_path):
    lungfed("predict", model, rows[0]["image"], "--slices", "4", "--out", tmp_path, "--no-pages")
    assert [path.name for path in tmp_path.iterdir()] == ["predictions.csv"]


@slow
def test_bad_input_is_refused_with_its_fix(model, rows, tmp_path):
    image, sheet = rows[0]["image"], write_rows(tmp_path / "sheet.csv", rows)
    for words, fix in [
        ([image], "Give --mask"),
        ([tmp_path / "nowhere"], "no such file"),
        ([image, "--slices", "900"], "names slice 900"),
        ([image, "--mask", tmp_path / "lost.nii"], "lost.nii"),
        ([sheet, "--roi", "1"], "Use the sheet's `roi` column"),
    ]:
        said = lungfed("predict", model, *words, "--out", tmp_path / "out", status=2)
        assert (fix in said, "exclude" in said) == (True, False), said
    assert not (tmp_path / "out").exists()
    assert "not a folder" in lungfed("predict", model, sheet, "--out", sheet, status=2)
    (tmp_path / "cases").mkdir()
    assert "already holds cases" in lungfed("predict", model, sheet, "--out", tmp_path, status=2)


def test_a_worker_loads_neither_torch_nor_matplotlib():
    code = "import sys, shared_models.explain.case_page; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "matplotlib", "highdicom"} & set(loaded)
