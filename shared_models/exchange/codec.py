"""Weight changes as small integers, stochastically rounded against a public range per block."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from shared_models.exchange.weights import Floats, Weights
from shared_models.training.network import Network

BLOCK = 512
# Arithmetic goes piece by piece: a piece stays in the processor's cache, and fresh memory for a
# whole model's worth of intermediate values costs more than the arithmetic does.
PIECE = 128 * BLOCK
DOWNLINK_LIMIT = 127
# A site's share can exceed the total where sites pull against each other.
HEADROOM = 4.0
# A range shrinks by at most this factor in a round, and grows by it when values saturate.
RANGE_FACTOR = 4.0
TOLERATED_SATURATION = 0.001
SMALLEST_RANGE = np.float32(1e-20)


class Piece(NamedTuple):
    """Whole blocks of one tensor."""

    tensor: int
    name: str
    own: slice
    """Among that tensor's values."""
    flat: slice
    """Among all the values."""
    blocks: slice

    def of(self, weights: Weights) -> Floats:
        """This piece of `weights`."""
        return weights.arrays[self.name].ravel()[self.own]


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

    def pieces(self) -> Iterator[Piece]:
        """All the values, in order."""
        start = block = 0
        for tensor, (name, shape) in enumerate(self.parameters.items()):
            for at in range(0, size := math.prod(shape), PIECE):
                length = min(PIECE, size - at)
                end, next_block = start + length, block + -(-length // BLOCK)
                own, blocks = slice(at, at + length), slice(block, next_block)
                yield Piece(tensor, name, own, slice(start, end), blocks)
                start, block = end, next_block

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
        peaks, starts = np.empty(len(self.block_sizes), np.float32), np.arange(0, PIECE, BLOCK)
        for piece in self.pieces():
            found = peaks[piece.blocks]
            np.maximum.reduceat(np.abs(values[piece.flat]), starts[: len(found)], out=found)
        return np.maximum(peaks, SMALLEST_RANGE)


@dataclass(frozen=True, eq=False)
class Scale:
    """In each block, the code `limit` stands for that block's range."""

    layout: Layout
    ranges: Floats
    limit: int

    def __post_init__(self) -> None:
        if self.ranges.shape != self.layout.block_sizes.shape:
            raise ValueError(f"{self.ranges.size} ranges for {len(self.layout.block_sizes)} blocks")

    def encode(
        self, values: Floats, rng: np.random.Generator
    ) -> tuple[NDArray[np.int16], NDArray[np.int64]]:
        """Codes whose expectation is `values`, and how many of each tensor's values saturated.

        Raises `FloatingPointError` for a value that is not finite.
        """
        return self._encode(lambda piece: values[piece.flat], rng, np.int16)

    def encode_change(
        self, after: Weights, before: Weights, share: float, rng: np.random.Generator
    ) -> tuple[NDArray[np.int16], NDArray[np.int64]]:
        """`encode` of `share` times the layout's `difference`, which is never held whole."""

        def change(piece: Piece) -> Floats:
            return (piece.of(after) - piece.of(before)) * np.float32(share)

        return self._encode(change, rng, np.int16)

    def decode(self, codes: NDArray[np.int16] | NDArray[np.int8]) -> Floats:
        """The values that codes, or a sum of codes, stand for."""
        if codes.shape != (self.layout.size,):
            raise ValueError(f"{codes.size} codes for {self.layout.size} values")
        values = np.empty(self.layout.size, np.float32)
        for piece in self.layout.pieces():
            np.multiply(codes[piece.flat], self._steps(piece), out=values[piece.flat])
        return values

    def next_ranges(self, total: Floats, saturated: NDArray[np.int64]) -> Floats:
        """The next round's ranges, from this round's total and its count of saturated values."""
        crowded = saturated > TOLERATED_SATURATION * self.layout.tensor_sizes
        factors = np.where(crowded, RANGE_FACTOR, 1 / RANGE_FACTOR).repeat(
            self.layout.tensor_blocks
        )
        ranges = np.maximum(HEADROOM * self.layout.peaks(total), factors * self.ranges)
        return np.asarray(ranges, np.float32)

    def _encode(
        self, values_of: Callable[[Piece], Floats], rng: np.random.Generator, dtype: type
    ) -> tuple[NDArray[Any], NDArray[np.int64]]:
        codes: NDArray[Any] = np.empty(self.layout.size, dtype)
        saturated = np.zeros(len(self.layout.parameters), np.int64)
        for piece in self.layout.pieces():
            values = values_of(piece)
            scaled = values / self._steps(piece)
            if outside := len(scaled) - np.count_nonzero(np.abs(scaled) <= self.limit):
                if not np.isfinite(values).all():
                    raise FloatingPointError(f"the change to {piece.name} is not finite")
                saturated[piece.tensor] += outside
            scaled += rng.random(len(scaled), np.float32)
            codes[piece.flat] = np.floor(scaled, out=scaled).clip(-self.limit, self.limit, scaled)
        return codes, saturated

    def _steps(self, piece: Piece) -> Floats:
        steps = self.ranges[piece.blocks] / np.float32(self.limit)
        return steps.repeat(self.layout.block_sizes[piece.blocks])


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
        codes, _ = scale._encode(lambda piece: total[piece.flat], rng, np.int8)
        return cls(codes, scale.ranges, statistics)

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
