"""Scores as counts, which add up over sites and folds to what the pooled scores would give."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logit, logsumexp, softmax

Counts = NDArray[np.int64]

REPLICATES = 200
BINS, REPLICATE_BINS = 8192, 512
# Even in asinh(logit): 0.001 wide at a probability of one half, 0.01 wide at 0.99995.
_HALF_STEPS = np.sinh(np.linspace(-np.arcsinh(30), np.arcsinh(30), 2 * BINS + 1))
LOGIT_EDGES, LOGIT_CENTRES = _HALF_STEPS[2:-2:2], _HALF_STEPS[1::2]
REPLICATE_EDGES = LOGIT_EDGES[BINS // REPLICATE_BINS - 1 :: BINS // REPLICATE_BINS]
# Under differential privacy every bin gets noise, so there are few: fifths of probability.
COARSE_EDGES = logit([0.2, 0.4, 0.6, 0.8])
BRIER_UNIT = 1e-5


def curve_groups(groups: int) -> range:
    """The groups that get a one-against-the-rest curve. Of two, the second stands for both."""
    return range(1 if groups == 2 else 0, groups)


def histogram_shape(groups: int, edges: NDArray[np.float64] = LOGIT_EDGES) -> tuple[int, ...]:
    """(curve, outside or inside the curve's group, bin)"""
    return (len(curve_groups(groups)), 2, len(edges) + 1)


def count_shapes(groups: int) -> dict[str, tuple[int, ...]]:
    """Of `score_counts`. Confusion and Brier have the sample first, and then its replicates."""
    return {
        "confusion": (1 + REPLICATES, groups, groups),
        "histogram": histogram_shape(groups),
        "replicates": (REPLICATES, *histogram_shape(groups, REPLICATE_EDGES)),
        "brier": (1 + REPLICATES,),
    }


def confusion(targets: ArrayLike, assigned: ArrayLike, groups: int) -> Counts:
    """(true group, assigned group)"""
    cells = np.asarray(targets, np.int64) * groups + np.asarray(assigned, np.int64)
    return np.bincount(cells, minlength=groups**2).reshape(groups, groups)


def score_counts(
    logits: NDArray[np.float64],
    targets: Sequence[int],
    assigned: ArrayLike,
    patient_seeds: Sequence[int],
) -> dict[str, Counts]:
    """The confusion matrix, score histograms and squared error of (lesions, groups) logits.

    Each replicate counts a lesion a Poisson(1) number of times, drawn from its patient's seed:
    a patient's lesions stay together, and every model sees the same replicates.
    """
    groups = logits.shape[1]
    truth = np.asarray(targets, np.int64)
    times = np.ones((len(truth), 1 + REPLICATES), np.int64)
    for lesion, seed in enumerate(patient_seeds):
        times[lesion, 1:] = np.random.default_rng(seed).poisson(1, REPLICATES)
    errors = (softmax(logits, axis=1) - np.eye(groups)[truth])[:, curve_groups(groups)] ** 2
    return {
        "confusion": np.stack(
            [confusion(truth.repeat(n), np.repeat(assigned, n), groups) for n in times.T]
        ),
        "histogram": histogram(logits, truth, times[:, 0], LOGIT_EDGES),
        "replicates": np.moveaxis(histogram(logits, truth, times[:, 1:], REPLICATE_EDGES), -1, 0),
        "brier": np.rint(errors.sum(1) / BRIER_UNIT).astype(np.int64) @ times,
    }


def log_odds(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    """(lesions, curves)"""
    groups = curve_groups(logits.shape[1])
    return np.stack([logits[:, g] - logsumexp(np.delete(logits, g, 1), axis=1) for g in groups], 1)


def histogram(
    logits: NDArray[np.float64],
    targets: ArrayLike,
    weights: NDArray[Any],
    edges: NDArray[np.float64],
) -> NDArray[Any]:
    """Lesions' `weights`, (lesions, ...), summed by (curve, outside or inside, bin, ...)."""
    groups = logits.shape[1]
    sums = np.zeros((*histogram_shape(groups, edges), *weights.shape[1:]), weights.dtype)
    for curve, group, odds in zip(sums, curve_groups(groups), log_odds(logits).T, strict=True):
        inside = np.equal(targets, group).astype(np.int64)
        np.add.at(curve, (inside, np.searchsorted(edges, odds)), weights)
    return sums
