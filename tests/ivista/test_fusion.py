import math

import pytest
import torch

from shared_models.ivista.fusion import (
    BRANCHES,
    CrissCrossFusion,
    criss_cross_attention,
    starting_mix,
)
from shared_models.study.networks import Fusion
from shared_models.training.batches import Batch


def by_the_equations(q, k, v):
    height, width = q.shape
    out = torch.zeros_like(v)
    for y in range(height):
        for x in range(width):
            cross = [(y, i) for i in range(width)] + [(i, x) for i in range(height) if i != y]
            assert len(cross) == height + width - 1
            weights = [math.exp(q[y, x] * k[place]) for place in cross]  # equation 4
            for weight, place in zip(weights, cross, strict=True):
                out[y, x] += weight / sum(weights) * v[place]  # equation 5
    return out


@pytest.mark.parametrize("shape", [(10, 10), (3, 5), (1, 4)])
def test_attention_equals_a_loop_over_equations_4_and_5(shape):
    generator = torch.Generator().manual_seed(0)
    q, k, v = torch.randn(3, 2, *shape, dtype=torch.float64, generator=generator)
    slow = torch.stack([by_the_equations(*maps) for maps in zip(q, k, v, strict=True)])
    torch.testing.assert_close(criss_cross_attention(q, k, v), slow)


def fuse(residual):
    torch.manual_seed(0)
    inputs = {
        f"{b}.{part}": torch.randn(4, 1, 2) for b in BRANCHES for part in ("vector", "logits")
    }
    settings = Fusion(rounds=1, learning_rate=1, residual=residual)
    fusion = CrissCrossFusion(settings, widths=dict.fromkeys(BRANCHES, 2), groups=2)
    rest = torch.zeros(4)
    return fusion, inputs, fusion(Batch(inputs=inputs, present=rest, targets=rest, patients=rest))


def test_radiomics_is_q_swin_is_k_and_cae_is_v():
    fusion, inputs, logits = fuse(residual=False)
    q, k, v = (
        project(inputs[f"{name}.vector"]).view(4, 10, 10)
        for project, name in zip(fusion.projections, ["radiomics", "swin", "cae"], strict=True)
    )
    torch.testing.assert_close(logits, fusion.head(criss_cross_attention(q, k, v).flatten(1)))


def test_residual_fusion_starts_as_the_mean_of_the_branches():
    _, inputs, logits = fuse(residual=True)
    torch.testing.assert_close(logits, sum(inputs[f"{b}.logits"][:, 0] for b in BRANCHES) / 3)


def test_a_branch_starts_with_more_weight_the_surer_its_lead():
    losses = {"radiomics": 0.35, "swin": 0.3, "cae": 0.6}
    none, few, many = (starting_mix(losses, patients)["mix"] for patients in (0, 20, 500))
    assert none == pytest.approx([1 / 3] * 3)
    assert few[1] > few[0] > 10 * few[2]
    assert many == pytest.approx([0, 1, 0], abs=1e-4)
