"""Each fast way of training, against the plain one."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch

from shared_models.bundle.networks import as_examples, build_network
from shared_models.bundle.workbench import Workbench
from shared_models.exchange.weights import Weights
from shared_models.study.plan import plan
from shared_models.training import compiling, store, trainer
from shared_models.training.backbones import Trunk, make_backbone
from shared_models.training.trainer import logits_of, train_round
from tests.made_up import CPU, make_cases, tiny_study

HEAD = {"trainable": "head", "image": "sroi_black", "beta": [0, 0.5, 0.5, 0, 0, 0]}
PLAIN = {"optimiser": "sgd", "learning_rate": 0.1, "batch_size": 8, "epochs": 2}


@pytest.mark.parametrize("name", ["swin", "kdbbn_m1"])
def test_a_last_layer_on_kept_features_is_the_whole_network(tmp_path, name, monkeypatch):
    torch.manual_seed(0)
    study = tiny_study(kdbbn=HEAD, ivista={"swin": {"trainable": "head"}})
    bench, cases = Workbench(study, CPU), make_cases(tmp_path, study, "a", 6)
    job, rng = bench.jobs[name], np.random.default_rng(0)
    weights = {n: Weights.of(bench.network(bench.jobs[n])) for n in (name, job.backbone)}
    arrays = weights[name].arrays
    weights[name] = Weights({k: rng.uniform(1, 2, a.shape).astype("f") for k, a in arrays.items()})
    fast = bench.logits(job, cases, weights[name], weights)
    whole = logits_of(bench.load_whole(job, weights), as_examples(cases, study, job), CPU)
    assert np.ptp(fast[:, 0] - fast[:, 1]) > 0.01
    np.testing.assert_allclose(fast, whole, rtol=1e-4, atol=1e-4)

    monkeypatch.setattr(bench.network(bench.jobs[job.backbone]), "features", pytest.fail)
    assert np.array_equal(bench.logits(job, cases, weights[name], weights), fast)


@pytest.mark.parametrize("name", ["resnet18", "densenet121", "swin_tiny_patch4_window7_224"])
def test_a_shortened_backbone_gives_timms_own_feature_map(name):
    torch.manual_seed(0)
    trunk, images = make_backbone(name, None, 16).eval(), torch.randn(1, 3, 224, 224)
    torch.manual_seed(0)
    whole = timm.create_model(name, features_only=True).eval()
    expected = whole(images)[whole.feature_info.reduction().index(16)]
    expected = expected.permute(0, 3, 1, 2) if "swin" in name else expected
    assert isinstance(trunk, Trunk)
    torch.testing.assert_close(trunk.forward_features(images), expected)
    assert trunk(images).shape == (1, trunk.num_features)


def trained(network, examples, training, objective=None, **options):
    network = deepcopy(network)
    plain = network.objective(examples, (4, 4, 4))
    chosen = replace(plain, losses=objective(plain.losses)) if objective else plain
    train_round(
        network, examples, chosen, training=training, step=0, runtime=CPU, seed=0, **options
    )
    return torch.cat([parameter.detach().flatten() for parameter in network.parameters()])


def start(folder, name):
    torch.manual_seed(0)
    swin = PLAIN | {"dropout": 0.0}
    study = tiny_study(kdbbn=PLAIN | {"normalisation": "frozen"}, ivista={"swin": swin})
    job = plan(study)[name]
    examples = as_examples(make_cases(folder, study, "a", 10), study, job)
    return build_network(study, job), examples, job.training


@pytest.mark.parametrize("name", ["swin", "kdbbn_m1"])
def test_a_batch_that_does_not_fit_is_split_with_the_same_result(tmp_path, name):
    sizes = []

    def cramped(losses):
        def within_two(batch):
            sizes.append(len(batch))
            if len(batch) > 2:
                raise torch.OutOfMemoryError
            return losses(batch)

        return within_two

    network, examples, training = start(tmp_path, name)
    whole, split = (trained(network, examples, training, how) for how in (None, cramped))
    assert sizes[:3] == [6, 3, 1]
    assert set(sizes[3:]) == {1}
    assert (whole - trained(network, [], training)).abs().max() > 0.01
    torch.testing.assert_close(split, whole, rtol=1e-3, atol=1e-4)


def test_fedprox_minimises_the_loss_plus_half_mu_times_the_squared_distance(tmp_path):
    network, examples, training = start(tmp_path, "swin")
    found = trained(network, examples, training, proximal=2.0)
    assert (found - trained(network, examples, training)).abs().max() > 0.01
    anchors, plain = deepcopy(network), network.objective(examples, ())

    def with_term(batch):
        pairs = zip(network.parameters(), anchors.parameters(), strict=True)
        return plain.losses(batch) + sum((p - a.detach()).square().sum() for p, a in pairs)

    objective = replace(plain, losses=with_term)
    train_round(network, examples, objective, training=training, step=0, runtime=CPU, seed=0)
    torch.testing.assert_close(found, torch.cat([p.flatten() for p in network.parameters()]))


@pytest.mark.slow
def test_a_compiled_backbone_trains_alike_and_only_a_long_job_on_a_gpu_has_one(
    tmp_path, monkeypatch
):
    network, examples, training = start(tmp_path, "swin")
    graphs, plain = [], trained(network, examples, training)
    assert not compiling.pays_back(CPU, 10**9)
    assert not compiling.pays_back(replace(CPU, device=torch.device("cuda")), 100)
    backend = {"backend": lambda graph, _: graphs.append(graph) or graph.forward}
    monkeypatch.setattr(compiling, "OPTIONS", backend)
    monkeypatch.setattr(trainer, "pays_back", lambda runtime, steps: True)
    torch.testing.assert_close(trained(network, examples, training), plain)
    assert 0 < len(graphs) <= 2


def test_inputs_are_kept_until_the_room_is_full(tmp_path, monkeypatch):
    first, second = (case.file for case in make_cases(tmp_path, tiny_study(), "a", 1))
    monkeypatch.setattr(store, "CPU_BYTES", store.read_input(first, "radiomics").nbytes)
    kept = store.InputStore(CPU.device)
    assert kept(first, "radiomics") is kept(first, "radiomics")
    assert kept(second, "radiomics") is not kept(second, "radiomics")
    assert torch.equal(kept(second, "radiomics"), store.read_input(second, "radiomics"))
