import numpy as np
import pytest
from torch import nn

from shared_models.exchange.codec import BLOCK, PIECE, Change, Layout, Scale
from shared_models.exchange.weights import Weights
from shared_models.training.network import Network


class Small(Network):
    def __init__(self, width=BLOCK + 1):
        super().__init__()
        self.dense, self.norm = nn.Linear(width, 3), nn.BatchNorm1d(3)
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


def test_working_in_pieces_gives_the_bits_of_the_plain_arithmetic():
    networks, rng = [Small(PIECE - 100) for _ in range(2)], np.random.default_rng(0)
    layout, before, after = Layout(networks[0]), Weights.of(networks[0]), Weights.view(networks[1])
    values = layout.difference(after, before) * np.float32(0.3)
    starts = layout.block_sizes.cumsum() - layout.block_sizes
    peaks = np.maximum.reduceat(np.abs(values), starts)
    np.testing.assert_array_equal(layout.peaks(values), peaks)

    scale = Scale(layout, peaks * rng.uniform(0.8, 1.5, len(peaks)).astype(np.float32), 682)
    steps = (scale.ranges / np.float32(682)).repeat(layout.block_sizes)
    dither = np.random.default_rng(1).random(layout.size, np.float32)
    plain = np.floor(values / steps + dither).clip(-682, 682)
    outside = np.split(np.abs(values / steps) > 682, layout.tensor_sizes.cumsum()[:-1])
    assert outside[0].any()
    for codes, saturated in (
        scale.encode(values, np.random.default_rng(1)),
        scale.encode_change(after, before, 0.3, np.random.default_rng(1)),
    ):
        np.testing.assert_array_equal(codes, plain)
        assert saturated.tolist() == [tensor.sum() for tensor in outside]
        np.testing.assert_array_equal(scale.decode(codes), plain * steps)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_is_never_encoded(scale, value):
    values = np.zeros(scale.layout.size, np.float32)
    values[-1] = value
    with pytest.raises(FloatingPointError, match=r"dense\.bias"):
        scale.encode(values, np.random.default_rng(0))


def test_ranges_or_codes_of_another_layout_are_refused(scale):
    with pytest.raises(ValueError, match="6 ranges for 5 blocks"):
        Scale(scale.layout, np.ones(6, np.float32), 100)
    with pytest.raises(ValueError, match="codes for"):
        scale.decode(np.zeros(scale.layout.size + 1, np.int8))
