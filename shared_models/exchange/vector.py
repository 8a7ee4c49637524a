"""The one thing that leaves a site: a flat vector of integers, made to be summed.

Counts and real numbers fill an exact segment, modulo 2**64. Codes follow, modulo 2**bits,
field by field and packed piece by piece.
"""

import io
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shared_models.exchange.masking import Masks

Values = dict[str, NDArray[Any]]

# A real number is three integers of under 48 bits, with these units. Their sum over any roster
# fits in 64 bits, and does not depend on the order of addition.
LIMB_UNITS = (2.0**56, 2.0**8, 2.0**-40)
LARGEST_REAL = 2.0**104
MOST_SITES_AT_12_BITS = 8
# Small enough to stay in the processor's cache.
PIECE_CODES = 1 << 17


class Encoding(Enum):
    """How a field's numbers travel."""

    COUNT = auto()
    REAL = auto()
    CODE = auto()


@dataclass(frozen=True)
class Field:
    """A named part of the vector."""

    encoding: Encoding
    shape: tuple[int, ...] = ()

    @property
    def length(self) -> int:
        """The integers that it takes."""
        return math.prod(self.shape) * (len(LIMB_UNITS) if self.encoding is Encoding.REAL else 1)


def code_bits(sites: int) -> int:
    """The width of a code, for a roster of `sites`."""
    return 12 if sites <= MOST_SITES_AT_12_BITS else 16


def code_limit(sites: int) -> int:
    """The largest code that a site may send, such that the roster's sum cannot overflow."""
    return ((1 << (code_bits(sites) - 1)) - 1) // sites


class VectorFormat:
    """The fields of a reply. Both sides derive it from the request, so no names travel."""

    def __init__(self, fields: Mapping[str, Field], sites: int) -> None:
        self.bits = code_bits(sites)
        self.exact = {name: f for name, f in fields.items() if f.encoding is not Encoding.CODE}
        self.coded = {name: f for name, f in fields.items() if f.encoding is Encoding.CODE}
        self.exact_length = sum(field.length for field in self.exact.values())
        coded_length = sum(_even(field.length) for field in self.coded.values())
        self.nbytes = 8 * self.exact_length + self.bits * coded_length // 8

    def encode(self, values: Mapping[str, Any], masks: Masks, seal: bytes) -> bytes:
        """A site's masked vector. Anything that is not one of the fields is left behind."""
        flat = {
            n: np.reshape(values[n], f.shape).ravel() for n, f in (self.exact | self.coded).items()
        }
        exact = np.zeros(self.exact_length, "<i8")
        for name, part in _parts(exact, self.exact).items():
            is_real = self.exact[name].encoding is Encoding.REAL
            part[:] = _to_limbs(flat[name]) if is_real else flat[name]
        codes = (_padded(piece) for name in self.coded for piece in _pieces(flat[name]))
        masked, vector = masks.masked(seal, chain([exact.view("<u8")], codes)), io.BytesIO()
        vector.write(next(masked).data)
        for piece in masked:
            vector.write(_pack(piece, self.bits).data)
        return vector.getvalue()


class Total:
    """The running sum of the sites' vectors. No site's own vector is kept or decoded."""

    def __init__(self, vector_format: VectorFormat) -> None:
        self._format = vector_format
        self._exact = np.zeros(vector_format.exact_length, np.uint64)
        self._codes = {
            name: np.zeros(_even(f.length), np.uint16) for name, f in vector_format.coded.items()
        }

    def add(self, vector: bytes | memoryview) -> None:
        """Add one site's vector."""
        if len(vector) != self._format.nbytes:
            raise ValueError(f"a reply of {len(vector)} bytes, not {self._format.nbytes}")
        self._exact += np.frombuffer(vector, "<u8", len(self._exact))
        packed = np.frombuffer(vector, np.uint8, offset=self._exact.nbytes)
        bits = self._format.bits
        for piece in chain.from_iterable(map(_pieces, self._codes.values())):
            size = len(piece) * bits // 8
            piece += _unpack(packed[:size], bits)
            packed = packed[size:]

    def read(self) -> Values:
        """The federation's total of each field, once every vector has been added."""
        totals: Values = {}
        spare = 16 - self._format.bits
        for name, codes in self._codes.items():
            totals[name] = codes.view(np.int16)[: self._format.coded[name].length]
            # Extending the sign in place changes no bit that counts.
            for piece in _pieces(totals[name]):
                piece <<= spare
                piece >>= spare
        for name, part in _parts(self._exact.view(np.int64), self._format.exact).items():
            field = self._format.exact[name]
            value = _from_limbs(part) if field.encoding is Encoding.REAL else part
            totals[name] = value.reshape(field.shape)
        return totals


def _parts(segment: NDArray[Any], fields: Mapping[str, Field]) -> Values:
    ends = np.cumsum([field.length for field in fields.values()], dtype=np.int64)
    return dict(zip(fields, np.split(segment, ends), strict=False))


def _pieces(codes: NDArray[Any]) -> Iterator[NDArray[Any]]:
    return (codes[start : start + PIECE_CODES] for start in range(0, len(codes), PIECE_CODES))


def _even(length: int) -> int:
    """Two 12-bit codes share three bytes."""
    return length + length % 2


def _padded(codes: NDArray[Any]) -> NDArray[np.uint16]:
    """A copy of even length, modulo 2**16."""
    padded = np.zeros(_even(len(codes)), "<u2")
    padded[: len(codes)] = codes
    return padded


def _to_limbs(values: NDArray[Any]) -> NDArray[np.int64]:
    rest = values.astype(np.float64)
    if not (np.abs(rest) < LARGEST_REAL).all():
        raise FloatingPointError("a value to be summed is not finite")
    limbs = []
    for unit in LIMB_UNITS:
        limbs.append(np.trunc(rest / unit))
        rest = rest - limbs[-1] * unit
    return np.concatenate(limbs).astype(np.int64)


def _from_limbs(limbs: NDArray[np.int64]) -> NDArray[np.float64]:
    weighted = limbs.reshape(len(LIMB_UNITS), -1) * np.array(LIMB_UNITS)[:, None]
    return np.asarray(weighted.sum(0))


def _pack(codes: NDArray[np.uint16], bits: int) -> NDArray[np.uint8]:
    """At 12 bits: every low byte, then the high nibbles of the two halves, paired."""
    if bits == 16:
        return codes.view(np.uint8)
    first, second = (codes >> 8).astype(np.uint8).reshape(2, -1)
    return np.concatenate([codes.astype(np.uint8), (first & 0x0F) | (second << 4)])


def _unpack(packed: NDArray[np.uint8], bits: int) -> NDArray[np.uint16]:
    if bits == 16:
        return packed.view("<u2")
    low, nibbles = np.split(packed, [len(packed) // 3 * 2])
    codes = np.concatenate([nibbles & 0x0F, nibbles >> 4], dtype=np.uint16)
    codes <<= 8
    codes |= low
    return codes
