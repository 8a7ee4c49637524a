import numpy as np
import pytest
from torch import nn

from shared_models.exchange.codec import BLOCK, Change, Layout, Scale
from shared_models.exchange.weights import Weights
from shared_models.training.network import Network


class Small(Network):
    def __init__(self):
        super().__init__()
        self.dense, self.norm = nn.Linear(BLOCK + 1, 3), nn.BatchNorm1d(3)
        self.norm.requires_grad_(False)

    def read(self, example):
        return {}

    def statistics(self):
        return ["norm.running_var"]


@pytest.fixture
def layout():
    return Layout(Small())


@pytest.fixture
def scale(layout):
    return Scale(layout, np.ones(len(layout.block_sizes), np.float32), 100)


def test_only_trainable_tensors_travel_and_no_block_spans_two(layout):
    assert list(layout.parameters) == ["dense.weight", "dense.bias"]
    assert layout.block_sizes.tolist() == [BLOCK, BLOCK, BLOCK, 3, 3]


def test_rounding_is_within_a_step_and_unbiased(scale):
    rng = np.random.default_rng(0)
    values = rng.uniform(-0.004, 0.004, scale.layout.size).astype(np.float32)
    decoded = np.array([scale.decode(scale.encode(values, rng)[0]) for _ in range(2000)])
    assert np.abs(decoded - values).max() <= 0.01
    assert np.abs(decoded.mean(0) - values).max() < 0.0006


def test_values_past_the_range_saturate_are_counted_and_widen_the_next_range(scale):
    values = np.zeros(scale.layout.size, np.float32)
    values[-2:] = 7, -7
    codes, saturated = scale.encode(values, np.random.default_rng(0))
    assert codes[-2:].tolist() == [100, -100]
    assert saturated.tolist() == [0, 2]
    cancelled = np.zeros_like(values)
    assert scale.next_ranges(cancelled, saturated).tolist() == [0.25] * 4 + [4]


def test_a_change_moves_parameters_sets_statistics_and_leaves_the_rest(layout):
    before, rng = Weights.of(Small()), np.random.default_rng(0)
    total = rng.normal(size=layout.size).astype(np.float32)
    after = Change.encode(total, np.float32([1e-9, 2, 3]), layout, rng).apply(before, layout)
    assert np.abs(layout.difference(after, before) - total).max() <= np.abs(total).max() / 127
    np.testing.assert_array_equal(after.arrays["norm.running_var"], np.float32([1e-9, 2, 3]))
    np.testing.assert_array_equal(after.arrays["norm.weight"], before.arrays["norm.weight"])
    assert "norm.num_batches_tracked" not in after.arrays
