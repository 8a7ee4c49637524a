"""Noise and sampling from the operating system's cryptographic source, never from a seed."""

import math
import os

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

# Several draws summed hide the gaps between floating-point values that one draw would leave
# (Holohan and Braghin 2021, which Opacus's secure mode follows too).
DRAWS = 4


def uniform(count: int) -> NDArray[np.float64]:
    """Strictly between 0 and 1."""
    whole = np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(12)
    return (whole + 0.5) / 2**52


def gaussian(shape: tuple[int, ...], sd: float) -> NDArray[np.float64]:
    """Centred on 0."""
    total = np.sum([ndtri(uniform(math.prod(shape))) for _ in range(DRAWS)], axis=0)
    return np.asarray(total * sd / math.sqrt(DRAWS)).reshape(shape)
