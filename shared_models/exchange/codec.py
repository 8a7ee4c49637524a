"""Weight changes as small integers, stochastically rounded against a public range per block."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from shared_models.exchange.weights import Floats, Weights
from shared_models.training.network import Network

BLOCK = 512
DOWNLINK_LIMIT = 127
# A site's share can exceed the total where sites pull against each other.
HEADROOM = 4.0
# A range shrinks by at most this factor in a round, and grows by it when values saturate.
RANGE_FACTOR = 4.0
TOLERATED_SATURATION = 0.001
SMALLEST_RANGE = np.float32(1e-20)


class Layout:
    """The tensors of a network that travel, laid end to end. No block spans two tensors."""

    def __init__(self, network: Network) -> None:
        self.parameters = {
            name: tuple(p.shape) for name, p in network.named_parameters() if p.requires_grad
        }
        self.statistics = {
            name: tuple(network.get_buffer(name).shape) for name in network.statistics()
        }
        self.tensor_sizes = np.array([math.prod(shape) for shape in self.parameters.values()])
        self.tensor_blocks = -(-self.tensor_sizes // BLOCK)
        self.block_sizes = np.full(self.tensor_blocks.sum(), BLOCK)
        self.block_sizes[self.tensor_blocks.cumsum() - 1] = (self.tensor_sizes - 1) % BLOCK + 1
        self.size = int(self.tensor_sizes.sum())
        self.statistics_size = sum(math.prod(shape) for shape in self.statistics.values())

    def difference(self, after: Weights, before: Weights) -> Floats:
        """How the parameters changed, flat."""
        flat = np.empty(self.size, np.float32)
        for name, part in _unflatten(flat, self.parameters):
            np.subtract(after.arrays[name], before.arrays[name], out=part)
        return flat

    def statistics_of(self, weights: Weights) -> Floats:
        """The averaged buffers, flat."""
        parts = [weights.arrays[name].ravel() for name in self.statistics]
        return np.concatenate([np.empty(0, np.float32), *parts])

    def peaks(self, values: Floats) -> Floats:
        """The largest magnitude in each block."""
        starts = self.block_sizes.cumsum() - self.block_sizes
        return np.maximum(np.maximum.reduceat(np.abs(values), starts), SMALLEST_RANGE)


@dataclass(frozen=True, eq=False)
class Scale:
    """In each block, the code `limit` stands for that block's range."""

    layout: Layout
    ranges: Floats
    limit: int

    def encode(
        self, values: Floats, rng: np.random.Generator
    ) -> tuple[NDArray[np.int16], NDArray[np.int64]]:
        """Codes whose expectation is `values`, and how many of each tensor's values saturated."""
        scaled = values / self._steps()
        saturated = np.flatnonzero(np.abs(scaled) > self.limit)
        scaled += rng.random(len(scaled), np.float32)
        np.floor(scaled, out=scaled).clip(-self.limit, self.limit, out=scaled)
        ends = self.layout.tensor_sizes.cumsum()
        counts = np.diff(np.searchsorted(saturated, ends), prepend=0)
        return scaled.astype(np.int16), counts.astype(np.int64)

    def decode(self, codes: NDArray[np.int16] | NDArray[np.int8]) -> Floats:
        """The values that codes, or a sum of codes, stand for."""
        values = self._steps()
        values *= codes
        return values

    def next_ranges(self, total: Floats, saturated: NDArray[np.int64]) -> Floats:
        """The next round's ranges, from this round's total and its count of saturated values."""
        crowded = saturated > TOLERATED_SATURATION * self.layout.tensor_sizes
        factors = np.where(crowded, RANGE_FACTOR, 1 / RANGE_FACTOR).repeat(
            self.layout.tensor_blocks
        )
        ranges = np.maximum(HEADROOM * self.layout.peaks(total), factors * self.ranges)
        return np.asarray(ranges, np.float32)

    def _steps(self) -> Floats:
        return (self.ranges / np.float32(self.limit)).repeat(self.layout.block_sizes)


@dataclass(frozen=True, eq=False)
class Change:
    """A round's result as the server sends it down: 8 bits a parameter, and exact statistics."""

    codes: NDArray[np.int8]
    ranges: Floats
    statistics: Floats

    @classmethod
    def encode(
        cls, total: Floats, statistics: Floats, layout: Layout, rng: np.random.Generator
    ) -> Self:
        """Round the summed change to the parameters."""
        scale = Scale(layout, layout.peaks(total), DOWNLINK_LIMIT)
        return cls(scale.encode(total, rng)[0].astype(np.int8), scale.ranges, statistics)

    def apply(self, base: Weights, layout: Layout) -> Weights:
        """The next weights. The server and every site get the same bits."""
        flat = Scale(layout, self.ranges, DOWNLINK_LIMIT).decode(self.codes)
        arrays = dict(base.arrays)
        for name, part in _unflatten(flat, layout.parameters):
            arrays[name] = np.add(part, base.arrays[name], out=part)
        return Weights(arrays | dict(_unflatten(self.statistics, layout.statistics)))


def _unflatten(flat: Floats, shapes: Mapping[str, tuple[int, ...]]) -> Iterator[tuple[str, Floats]]:
    start = 0
    for name, shape in shapes.items():
        end = start + math.prod(shape)
        yield name, flat[start:end].reshape(shape)
        start = end
