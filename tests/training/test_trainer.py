import pytest
import torch

from shared_models.bundle.networks import as_examples, build_network
from shared_models.errors import LungFedError
from shared_models.study.plan import plan
from shared_models.training.distillation import distillation_objective
from shared_models.training.runtime import Runtime
from shared_models.training.trainer import assess, logits_of, train_round
from tests.made_up import CPU, make_cases, tiny_study

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


def start(folder, name):
    torch.manual_seed(0)
    study = tiny_study(kdbbn={"learning_rate": 2e-3}, ivista={"swin": {"learning_rate": 1e-3}})
    job = plan(study)[name]
    examples = as_examples(make_cases(folder, study, "a", 10), study, job)
    counts = [
        sum(e.target == g for e in examples) for g in range(len(study.groups(job.kind.model)))
    ]
    training = job.training.model_copy(update={"epochs": 12, "batch_size": 12})
    return build_network(study, job), examples, counts, training


@pytest.mark.parametrize("name", ["swin", "kdbbn_m1", "cae_pretraining"])
@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cpu", "float32"),
        pytest.param("cpu", "bfloat16", marks=pytest.mark.slow),
        *(pytest.param("cuda", p, marks=GPU) for p in ("float32", "bfloat16", "float16")),
    ],
)
def test_training_lowers_the_loss(tmp_path, name, device, precision):
    runtime = Runtime.choose(device, precision)
    network, examples, counts, training = start(tmp_path, name)
    objective = network.to(runtime.device).objective(examples, counts)
    before, _ = assess(network, examples, runtime)
    for step in range(3 if name == "kdbbn_m1" else 1):
        train_round(
            network, examples, objective, training=training, step=0, runtime=runtime, seed=step
        )
    assert assess(network, examples, runtime)[0] < 0.9 * before


def test_a_student_moves_towards_its_teachers_labels(tmp_path):
    network, examples, _, training = start(tmp_path, "swin")
    teacher = torch.tensor([[-2.0, 2.0]]).repeat(len(examples), 1)
    objective = distillation_objective(network, {e.file: teacher[0] for e in examples}, 5.0)
    p, q = (teacher / 5).softmax(1), (logits_of(network, examples, CPU) / 5).softmax(1)
    before = objective(examples).detach()
    torch.testing.assert_close(before, 25 * (p * (p / q).log()).sum(1))
    train_round(network, examples, objective, training=training, step=0, runtime=CPU, seed=0)
    assert (objective(examples) < before).all()


@pytest.mark.parametrize(("capability", "precision"), [((9, 0), "bfloat16"), ((7, 5), "float16")])
def test_a_gpu_is_used_when_there_is_one(monkeypatch, capability, precision):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert str(Runtime.choose()) == f"cuda, {precision}"


def test_a_cpu_without_bf16_instructions_stays_in_float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    assert Runtime.choose("cpu").precision == torch.float32


@pytest.mark.parametrize("choice", [("cuda:99", "auto"), ("cpu", "int8")])
def test_an_impossible_choice_is_refused(choice):
    with pytest.raises(LungFedError, match="Use auto"):
        Runtime.choose(*choice)
