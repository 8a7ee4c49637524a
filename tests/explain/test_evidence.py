from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from shared_models.bundle.workbench import Workbench
from shared_models.exchange.weights import Weights
from shared_models.explain.evidence import Evidence
from tests.explain.untrained import untrained_model
from tests.made_up import CPU, make_cases


@pytest.fixture(scope="module")
def model():
    return untrained_model()


def case_with(folder, model, **arrays):
    case = make_cases(folder, model.study, "c", 1)[0]
    save_file(load_file(case.file) | arrays, case.file)
    return case


def test_a_slice_is_credited_with_the_features_that_it_wins(model, tmp_path):
    patches = np.random.default_rng(0).integers(0, 255, (9, 32, 32), np.uint8)
    case = case_with(tmp_path, model, patches=patches, patch_masks=patches[::-1].copy())
    bench = Workbench(model.study, CPU)
    job = bench.jobs["swin"]
    swin, by_slice = bench.load(job, model.weights["swin"]).eval(), []
    swin.backbone.register_forward_hook(lambda _, images, features: by_slice.append(features))
    with torch.no_grad():
        swin(swin.batch(bench.examples(job, [case], {})))
    winners = by_slice[0].argmax(0).numpy()

    assert set(winners) == {0, 1, 2}
    for winner, patch in enumerate([1, 4, 7]):
        arrays = dict(model.weights["swin"].arrays)
        arrays["head.weight"] = np.array([winners == winner, 0 * winners], np.float32)
        rigged = replace(model, weights={**model.weights, "swin": Weights(arrays)})
        expected = [None, 0, None] * 3
        expected[patch] = 1
        assert Evidence(rigged, bench).patch_shares(case) == pytest.approx(expected, abs=1e-6)


def test_a_map_averages_to_its_groups_lead_over_the_average_group(model, tmp_path):
    images = np.random.default_rng(0).integers(0, 255, (1, 6, 96, 96), np.uint8)
    places = {"extract_slices": np.array([0]), "extract_boxes": np.array([[[0, 0, 96, 96]] * 6])}
    case = case_with(tmp_path, model, extracts=images, **places)
    bench, weights = Workbench(model.study, CPU), model.weights["kdbbn"]
    (logits,) = bench.logits(bench.jobs["kdbbn"], [case], weights, {}) - weights.arrays["head.bias"]
    means = [Evidence(model, bench).activations(case, group).maps.mean() for group in range(3)]
    assert np.ptp(logits) > 0.01
    assert means == pytest.approx(logits - logits.mean(), abs=1e-4)
