import json
import subprocess
import sys

import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from lungfed.inspect import inspect
from tests.ct import exports as ex
from tests.ct.exports import CHEST, LESION, OTHER

app = typer.Typer()
app.command()(inspect)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def files(tmp_path):
    ct = ex.save_series(ex.ct_slices(), tmp_path / "ct")
    return ct, "--mask", ex.save(ex.seg({"a": LESION, "b": OTHER}), tmp_path / "seg.dcm")


def test_json(files):
    facts = json.loads(run(*files, "--roi", "a", "--series", "2", "--json").stdout)
    assert (facts["shape"], facts["spacing_mm"]) == ([12, 21, 27], [2.5, 0.9, 0.7])
    assert facts["lesion"] == {
        "voxels": LESION.sum(),
        "volume_mm3": pytest.approx(LESION.sum() * 2.5 * 0.9 * 0.7),
        "mean_hu": pytest.approx(CHEST.voxels[LESION].mean()),
        "slices": "5 to 8",
    }
    assert len(facts["radiomics"]) == 36
    assert ex.read(files[0], slices=facts["lesion"]["slices"]).slices == (4, 5, 6, 7)


def test_features_are_the_same_from_another_export(files, tmp_path):
    image = ex.save_volume(CHEST.stored((2, 0, 1), (-1, 1, -1)), tmp_path / "a.nii.gz")
    mask = ex.save(ex.rtstruct({"GTV": ex.lesion_contours()}), tmp_path / "rs.dcm")
    clean = json.loads(run(*files, "--roi", "a", "--json").stdout)["radiomics"]
    other = json.loads(run(image, "--mask", mask, "--json").stdout)["radiomics"]
    assert other == pytest.approx(clean, rel=1e-4)


def test_text(files):
    assert "2.5 x 0.9 x 0.7" in run(files[0]).stdout


def test_a_picture_has_a_shape_but_no_lungs_to_save(tmp_path):
    Image.fromarray(CHEST.voxels[0].astype(np.uint8)).save(path := tmp_path / "a.png")
    assert json.loads(run(path, "--json").stdout) == {"shape": [1, 21, 27], "spacing_mm": None}
    assert run(path, "--save-lungs", tmp_path / "lungs.nii.gz").exit_code == 2


def test_a_refusal_is_one_message_and_status_2(files):
    result = run(*files, "--json")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert all(part in result.stderr for part in ("seg.dcm", "2 segments", "--roi"))


def test_the_study_is_read(files, tmp_path):
    (study := tmp_path / "study.toml").write_text("[preprocess]\nfield = 'leg'")
    assert "preprocess.field" in run(files[0], "--study", study).stderr


@pytest.mark.slow
def test_saved_lungs_lie_on_the_scans_air_without_torch(series, tmp_path):
    folder, lungs = series("lung-dx-a0002"), tmp_path / "lungs.nii.gz"
    script = (
        "import sys, typer; from lungfed.inspect import inspect;"
        "app = typer.Typer(); app.command()(inspect); app(standalone_mode=False);"
        "assert 'torch' not in sys.modules"
    )
    arguments = [folder, "--series", "3", "--save-lungs", lungs]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    lesion = ex.read(folder, lungs, series="3")
    assert np.median(lesion.image.read_hu(lesion.slices)[lesion.mask.voxels]) < -700


def test_the_unets_weights_reach_the_segmenter(files, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(f'[preprocess]\nlungs = "unet"\nunet_sha256 = "{"0" * 64}"')
    result = run(files[0], "--study", study, "--unet", study, "--save-lungs", tmp_path / "l.nii")
    assert (result.exit_code, "SHA-256" in result.stderr) == (2, True)
