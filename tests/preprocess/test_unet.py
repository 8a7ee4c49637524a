import hashlib
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pydantic import ValidationError

from client.prepare import prepare_site
from shared_models.ct.scan import Lesion
from shared_models.errors import InputError, LungFedError
from shared_models.preprocess.extras import import_extra
from shared_models.preprocess.lungs import segment_lesion
from shared_models.study.preprocessing import Preprocess
from tests.preprocess.drawn import Chest, scan_of

CHEST = Chest((2.0, 2.0))
LESION = Lesion(image=scan_of([CHEST.hu], CHEST.pixel_mm))


def untrained_r231():
    return import_extra("lungmask.resunet", extra="lungmask").UNet(
        n_classes=3, padding=True, batch_norm=True, up_mode="upsample"
    )


def study_for(weights):
    return Preprocess(lungs="unet", unet_sha256=hashlib.sha256(weights.read_bytes()).hexdigest())


@pytest.mark.slow
def test_the_lungs_equal_lungmasks_own_from_the_same_weights(tmp_path):
    torch.manual_seed(0)
    network = untrained_r231()
    # Statistics of a chest make the untrained network's classes vary over the slice.
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        network(torch.tensor(CHEST.hu[4:-4:3, 4:-4:3] + 1024)[None, None] / 1624)
    weights = tmp_path / "r231.pth"
    torch.save(network.state_dict(), weights)

    lungs = segment_lesion(LESION, [0], study_for(weights), weights)
    inferer = import_extra("lungmask", extra="lungmask").LMInferer(
        modelpath=str(weights), force_cpu=True, volume_postprocessing=False, tqdm_disable=True
    )
    assert 0.05 < lungs[0][CHEST.body].mean() < 0.95
    assert np.array_equal(lungs, inferer.apply(CHEST.hu[None]) > 0)


@pytest.mark.slow
def test_prepare_segments_with_the_given_weights(tmp_path):
    state = untrained_r231().state_dict()
    state["last.bias"] = torch.tensor([1e6, 0, 0])  # background everywhere
    torch.save(state, weights := tmp_path / "r231.pth")
    digest = study_for(weights).unet_sha256
    (tmp_path / "study.toml").write_text(f'[preprocess]\nlungs = "unet"\nunet_sha256 = "{digest}"')
    Image.fromarray(np.interp(CHEST.hu, (-1350, 150), (0, 255)).astype("u1")).save(
        tmp_path / "a.png"
    )
    (sheet := tmp_path / "cases.csv").write_text("patient_id,image,label\np,a.png,AIS")
    prepared = prepare_site(sheet, tmp_path, unet=weights, workers=0)
    assert len(prepared.cohort.cases) == 1
    assert "Hardly any lung" in prepared.page.read_text()


def test_weights_with_another_digest_are_never_parsed(tmp_path, monkeypatch):
    weights = tmp_path / "r231.pth"
    weights.write_bytes(b"approved")
    settings = study_for(weights)
    weights.write_bytes(b"swapped")
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("parsed"))
    with pytest.raises(InputError, match="SHA-256"):
        segment_lesion(LESION, [0], settings, weights)


@pytest.mark.parametrize("content", [{"last.bias": torch.zeros(3)}, Fraction(1, 2)])
def test_a_file_that_is_not_r231_is_refused(tmp_path, content):
    weights = tmp_path / "r231.pth"
    torch.save(content, weights)
    with pytest.raises(InputError, match="tensors of an R231"):
        segment_lesion(LESION, [0], study_for(weights), weights)


def test_the_unet_needs_its_weights_and_their_digest(tmp_path):
    with pytest.raises(ValidationError, match="unet_sha256"):
        Preprocess(lungs="unet")
    settings = Preprocess(lungs="unet", unet_sha256="0" * 64)
    with pytest.raises(LungFedError, match="no weights file"):
        segment_lesion(LESION, [0], settings)
    with pytest.raises(InputError, match="can't be read"):
        segment_lesion(LESION, [0], settings, tmp_path / "absent.pth")


@pytest.mark.slow
def test_without_the_options_no_heavy_package_is_imported():
    script = """
import sys
from shared_models.preprocess.inputs import Preprocess, model_inputs
from tests.preprocess.drawn import Chest, lesion_of
chest = Chest()
lesion = lesion_of(chest.hu[None], chest.add_nodule(0, 72, 6)[None])
model_inputs(lesion, Preprocess(), ["ivista", "kdbbn"])
assert not {"torch", "lungmask", "radiomics"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(__file__).parents[2])
