"""A fully connected CRF with two labels on a grey image (Kraehenbuehl and Koltun, 2011)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Field = NDArray[np.float32]
Filter = Callable[[Field], Field]

CELLS_PER_SIGMA = 4
"""In the bilateral grid, a pixel lies within an eighth of a sigma of its cell's centre."""
NEGLIGIBLE_SIGMAS = 6.0


@dataclass(frozen=True, kw_only=True)
class Kernels:
    """The Potts model's smoothness and appearance kernels."""

    smoothness_px: float = 2.0
    smoothness_weight: float = 3.0
    appearance_px: float = 20.0
    appearance_grey: float = 20.0
    appearance_weight: float = 5.0
    iterations: int = 5


def dense_crf(grey: NDArray[np.uint8], prior: Field, kernels: Kernels) -> Field:
    """Each pixel's probability of being foreground, by mean-field inference.

    `grey` and `prior` are (y, x), and `prior` lies strictly between 0 and 1.
    """
    terms = []
    for blur, weight in (
        (_smoothness(grey, kernels), kernels.smoothness_weight),
        (_appearance(grey, kernels), kernels.appearance_weight),
    ):
        scale = 1 / np.sqrt(blur(np.ones_like(prior)))
        terms.append((blur, scale, weight * scale))
    # With two labels, one field (foreground minus background) carries both messages.
    unary = np.log(prior / (1 - prior))
    lead: np.ndarray = 2 * prior - 1
    for _ in range(kernels.iterations):
        logit = unary.copy()
        for blur, scale, weighted_scale in terms:
            logit += weighted_scale * blur(scale * lead)
        lead = np.tanh(logit / 2)
    return (lead + 1) / 2


def _smoothness(grey: NDArray[np.uint8], kernels: Kernels) -> Filter:
    along_y, along_x = (_gaussian(side, kernels.smoothness_px) for side in grey.shape)
    return lambda field: along_y @ field @ along_x


def _appearance(grey: NDArray[np.uint8], kernels: Kernels) -> Filter:
    """The kernel over position and grey level, as a blur of a coarse (y, x, grey) grid."""
    sigmas = (kernels.appearance_px, kernels.appearance_px, kernels.appearance_grey)
    steps = [max(int(sigma / CELLS_PER_SIGMA), 1) for sigma in sigmas]
    rows, columns = (np.arange(side) // steps[0] for side in grey.shape)
    levels = grey.astype(np.intp) // steps[2]
    shape = (rows[-1] + 1, columns[-1] + 1, levels.max() + 1)
    cells = ((rows[:, None] * shape[1] + columns) * shape[2] + levels).ravel()
    along_y, along_x, along_grey = (
        _gaussian(side, sigma / step)
        for side, sigma, step in zip(shape, sigmas, steps, strict=True)
    )

    def blur(field: Field) -> Field:
        grid = np.bincount(cells, field.ravel(), np.prod(shape)).astype(np.float32)
        grid = along_x @ (grid.reshape(-1, shape[2]) @ along_grey).reshape(shape)
        return (along_y @ grid.reshape(shape[0], -1)).take(cells).reshape(field.shape)

    return blur


def _gaussian(size: int, sigma: float) -> Field:
    """The (size, size) matrix that blurs along one axis."""
    steps = np.arange(size, dtype=np.float32) / np.float32(sigma)
    distances = np.minimum(abs(steps[:, None] - steps), NEGLIGIBLE_SIGMAS)
    # Exact zeros, since the subnormal numbers in a Gaussian's tail slow a product manyfold.
    return np.exp(-(distances**2) / 2) * (distances < NEGLIGIBLE_SIGMAS)
