import pytest
import timm
import torch
from safetensors.torch import save_file

from server.state import RunState
from shared_models.bundle.networks import as_examples, build_network
from shared_models.bundle.workbench import Workbench
from shared_models.errors import LungFedError
from shared_models.exchange.codec import Layout
from shared_models.exchange.weights import Weights
from shared_models.study.file import make_study
from shared_models.study.plan import plan
from shared_models.training.backbones import Pretrained, make_backbone
from shared_models.training.slices import per_slice
from shared_models.training.trainer import train_round
from tests.made_up import CPU, make_cases, tiny_study


@pytest.mark.parametrize("name", ["swin", "cae_finetuning", "cae", "kdbbn"])
def test_padding_slices_change_no_output(tmp_path, name):
    torch.manual_seed(0)
    study = tiny_study()
    bench, cases = Workbench(study, CPU), make_cases(tmp_path, study, "a", 6)
    job = bench.jobs[name]
    frozen = {n: Weights.of(build_network(study, bench.jobs[n])) for n in job.frozen}
    network, examples = build_network(study, job).eval(), bench.examples(job, cases, frozen)
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)

    alone = torch.cat([network.assess(network.batch([example]))[0] for example in examples])
    batch = network.batch(examples)
    assert not batch.present.all()
    assert len(alone.unique()) == len(alone)
    for values in batch.inputs.values():
        values[~batch.present] = 200
    torch.testing.assert_close(network.assess(batch)[0], alone, rtol=1e-4, atol=1e-5)


def test_slices_reach_a_network_in_few_batch_sizes():
    sizes = set()

    def double(x):
        sizes.add(len(x))
        return 2 * x

    for count in range(1, 129):
        images, present = torch.rand(1, 128, 3), torch.arange(128)[None] < count
        torch.testing.assert_close(
            per_slice(double, images, present), 2 * images * present[..., None]
        )
    assert len(sizes) <= 24


def test_sites_fine_tune_only_the_middle_of_the_autoencoder():
    study = tiny_study()
    layout = Layout(build_network(study, plan(study)["cae_finetuning"]))
    layers = {name.rsplit(".", 1)[0] for name in layout.parameters}
    assert layers == {"down.4", "to_code", "from_code", "up.0"}


def publish(name, folder):
    """Stand-in weights, in the form in which timm publishes them."""
    weights = timm.create_model(name).state_dict()
    save_file(weights, folder / f"{name}.safetensors")
    return weights


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "backbones"),
    [
        ("swin", {"backbone": ("swin_base_patch4_window7_224.ms_in22k", 86_743_224)}),
        (
            "kdbbn_m1",
            {
                "representation": ("densenet169.tv_in1k", 12_484_480),
                "rebalance": ("resnet50.a1_in1k", 23_508_032),
            },
        ),
    ],
)
def test_the_paper_recipe_builds_its_backbones_and_takes_a_step(tmp_path, name, backbones):
    study = make_study({"recipe": "paper"})
    job = plan(study)[name]
    published = {part: publish(timm_name, tmp_path) for part, (timm_name, _) in backbones.items()}
    network = build_network(study, job, Pretrained(tmp_path))
    examples = as_examples(make_cases(tmp_path, study, "a", 1), study, job)
    for part, (_, size) in backbones.items():
        backbone = network.get_submodule(part)
        assert sum(parameter.numel() for parameter in backbone.parameters()) == size
        assert all(torch.equal(t, published[part][key]) for key, t in backbone.state_dict().items())

    objective = network.objective(examples, [1] * len(study.groups(job.kind.model)))
    training = job.training.model_copy(update={"weight_decay": 0.0})
    train_round(network, examples, objective, training=training, step=0, runtime=CPU, seed=0)

    for part in backbones:
        key, first = next(network.get_submodule(part).named_parameters())
        assert first.isfinite().all()
        assert not torch.equal(first, published[part][key])


@pytest.mark.parametrize("fault", ["absent", "truncated", "a tensor short", "another network"])
def test_weights_that_cannot_be_loaded_stop_the_run(tmp_path, fault):
    name, file = "resnet10t.c3_in1k", tmp_path / "resnet10t.c3_in1k.safetensors"
    weights = publish(name, tmp_path)
    study = tiny_study(
        models=["kdbbn"], kdbbn={"pretrained": True, "representation": name, "rebalance": name}
    )
    assert RunState.new(study, Pretrained(tmp_path)).weights
    if fault == "absent":
        file.unlink()
    elif fault == "truncated":
        file.write_bytes(file.read_bytes()[:-10])
    elif fault == "a tensor short":
        save_file({k: v for k, v in weights.items() if k != "layer2.0.conv1.weight"}, file)
    else:
        save_file(timm.create_model("test_resnet").state_dict(), file)
    with pytest.raises(LungFedError, match=f"pretrained weights of {name} can't be loaded"):
        RunState.new(study, Pretrained(tmp_path))


def test_a_hub_that_cannot_be_reached_stops_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(LungFedError, match="can't be loaded from Hugging Face"):
        make_backbone("resnet10t.c3_in1k", Pretrained())


@pytest.mark.parametrize(
    ("name", "pretrained", "message"),
    [
        ("resnet19", None, "not a timm model"),
        ("resnet_demo", Pretrained(), "no published weights"),
    ],
)
def test_a_backbone_that_cannot_be_made_is_named(name, pretrained, message):
    with pytest.raises(LungFedError, match=message):
        make_backbone(name, pretrained)
