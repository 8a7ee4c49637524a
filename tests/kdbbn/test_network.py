from collections import Counter
from pathlib import Path

import pytest
import torch
from torch.nn.functional import cross_entropy

from shared_models.bundle.networks import as_examples, build_network
from shared_models.kdbbn.network import BilateralBranchNetwork
from shared_models.kdbbn.rebalancing import RebalancingUnit
from shared_models.study.plan import plan
from shared_models.training.batches import Batch, Example
from tests.made_up import make_cases, tiny_study

BETA = (0.2, 0.2, 0.2, 0.15, 0.15, 0.1)


def network_and_examples(folder, **settings):
    torch.manual_seed(0)
    study = tiny_study(kdbbn=settings)
    job = plan(study)["kdbbn"]
    examples = as_examples(make_cases(folder, study, "a", 12), study, job)
    return build_network(study, job).eval(), examples


def pair_logits(network, first, second):
    inputs = {"representation": first[:, None], "rebalance": second[:, None]}
    present = torch.ones(len(first), 1, dtype=bool)
    batch = Batch(inputs=inputs, present=present, targets=present, patients=present)
    return network.slice_logits(batch, network.settings.alpha)[:, 0]


def test_the_federation_draws_groups_in_shares_gamma_though_a_site_lacks_one():
    torch.manual_seed(0)
    sites, totals, draws = [(0, 5, 95), (10, 15, 25)], (10, 20, 120), 20_000
    groups, extractors = Counter(), Counter()
    for counts in sites:
        targets = [group for group, count in enumerate(counts) for _ in range(count)]
        examples = [Example(file=Path(), patient=0, target=target) for target in targets]
        unit = RebalancingUnit(examples, group_counts=totals, beta=BETA, gamma=(5, 3, 2))
        lesions, chosen = unit.draw(draws)
        extractors.update(chosen.tolist())
        for lesion in lesions:
            groups[lesion.target] += sum(counts) / sum(totals) * unit.weight / draws
    assert [groups[g] for g in range(3)] == pytest.approx([0.5, 0.3, 0.2], abs=0.01)
    assert [extractors[e] / 2 / draws for e in range(6)] == pytest.approx(BETA, abs=0.01)


def test_the_loss_weighs_each_branchs_label_by_alpha(tmp_path):
    network, examples = network_and_examples(tmp_path, alpha=0.7, beta=[0, 0, 0, 0, 1, 0])
    single = [example for example in examples if len(example["extracts"]) == 1]
    plain, drawn = single[0], next(e for e in single if e.target != single[0].target)
    logits = pair_logits(network, plain["extracts"][:, 0], drawn["extracts"][:, 4])
    loss_r, loss_e = (cross_entropy(logits[0], torch.tensor(e.target)) for e in (plain, drawn))
    found = network.objective([drawn], (1, 1, 1))([plain])
    torch.testing.assert_close(found[0], 0.7 * loss_r + 0.3 * loss_e)


def test_a_lesions_probability_is_the_mean_over_its_slices(tmp_path):
    network, examples = network_and_examples(tmp_path)
    lesion = next(example for example in examples if len(example["extracts"]) == 2)
    images = lesion["extracts"][:, 0]
    expected = pair_logits(network, images, images).softmax(1).mean(0)
    torch.testing.assert_close(network(network.batch([lesion])).softmax(1)[0], expected)


def test_a_class_activation_map_averages_to_its_logit(tmp_path):
    network, examples = network_and_examples(tmp_path, normalisation="frozen")
    grey = examples[0]["extracts"][:, 0]
    maps = network.class_activation_maps(grey)
    assert maps.shape == (len(grey), 3, 64, 64)
    assert maps.std((2, 3)).min() > 0
    logits = pair_logits(network, grey, grey)
    torch.testing.assert_close(maps.mean((2, 3)) + network.head.bias, logits)


@pytest.mark.parametrize(
    ("normalisation", "pretrained", "has_batch_norm", "moves"),
    [
        ("frozen", True, True, False),
        ("frozen", False, False, False),
        ("averaged", True, True, True),
    ],
)
def test_batch_norm_statistics_move_only_if_they_travel(
    normalisation, pretrained, has_batch_norm, moves
):
    settings = tiny_study(kdbbn={"normalisation": normalisation, "pretrained": pretrained}).kdbbn
    network = BilateralBranchNetwork(settings, groups=3, pretrained=None).train()
    before = {name: b.clone() for name, b in network.named_buffers() if "running" in name}
    pair_logits(network, *255 * torch.rand(2, 4, 64, 64))
    moved = [name for name, b in before.items() if not torch.equal(b, network.get_buffer(name))]
    assert (bool(before), bool(moved)) == (has_batch_norm, moves)
    assert moved == network.statistics()


@pytest.mark.parametrize(("alpha", "idle"), [(1, "rebalance"), (0, "representation")])
def test_at_an_alpha_of_one_or_zero_a_branch_works_alone(tmp_path, alpha, idle):
    network, examples = network_and_examples(tmp_path, alpha=alpha)
    network.objective(examples, (1, 1, 1))(examples).sum().backward()
    for name in ("representation", "rebalance"):
        learns = any(p.grad.any() for p in network.get_submodule(name).parameters())
        assert learns == (name != idle)


def test_a_scheduled_alpha_falls_along_a_parabola(tmp_path):
    def losses(progress, **settings):
        network, examples = network_and_examples(tmp_path, **settings)
        return network.objective(examples, (1, 1, 1), progress)(examples)

    for progress, alpha in ((0, 1), (0.5, 0.75)):
        scheduled = losses(progress, alpha_schedule="parabolic")
        torch.testing.assert_close(scheduled, losses(0, alpha=alpha))
    assert not torch.allclose(scheduled, losses(0.5))
