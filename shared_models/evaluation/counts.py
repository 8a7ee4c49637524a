"""Scores as counts, which add up over sites to what the pooled scores would give."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logit, logsumexp

Counts = NDArray[np.int64]

REPLICATES = 200
BINS = 1024
# Even in asinh(logit): 0.008 wide at a probability of one half, 0.08 wide at 0.99995.
LOGIT_EDGES = np.sinh(np.linspace(-np.arcsinh(30), np.arcsinh(30), BINS + 1))[1:-1]
# Under differential privacy every bin gets noise, so there are few: fifths of probability.
COARSE_EDGES = logit([0.2, 0.4, 0.6, 0.8])


def curve_groups(groups: int) -> range:
    """The groups that get a one-against-the-rest curve. Of two, the second stands for both."""
    return range(1 if groups == 2 else 0, groups)


def histogram_shape(groups: int) -> tuple[int, ...]:
    """(the sample and then its replicates, curve, outside or inside the curve's group, bin)"""
    return (1 + REPLICATES, len(curve_groups(groups)), 2, BINS)


def coarse_shape(groups: int) -> tuple[int, ...]:
    """(curve, outside or inside the curve's group, bin)"""
    return (len(curve_groups(groups)), 2, len(COARSE_EDGES) + 1)


def confusion(targets: ArrayLike, assigned: ArrayLike, groups: int) -> Counts:
    """(true group, assigned group)"""
    cells = np.asarray(targets, np.int64) * groups + np.asarray(assigned, np.int64)
    return np.bincount(cells, minlength=groups**2).reshape(groups, groups)


def score_counts(
    logits: NDArray[np.float64], targets: Sequence[int], patient_seeds: Sequence[int]
) -> dict[str, Counts]:
    """The confusion matrix and the score histograms of (lesions, groups) logits.

    Each replicate counts a lesion a Poisson(1) number of times, drawn from its patient's seed:
    a patient's lesions stay together, and every model sees the same replicates.
    """
    groups = logits.shape[1]
    truth = np.asarray(targets, np.int64)
    times = np.ones((len(truth), 1 + REPLICATES), np.int64)
    for lesion, seed in enumerate(patient_seeds):
        times[lesion, 1:] = np.random.default_rng(seed).poisson(1, REPLICATES)
    counts = np.moveaxis(histogram(logits, truth, times, LOGIT_EDGES), -1, 0)
    return {"confusion": confusion(truth, logits.argmax(1), groups), "histogram": counts}


def histogram(
    logits: NDArray[np.float64],
    targets: ArrayLike,
    weights: NDArray[Any],
    edges: NDArray[np.float64],
) -> NDArray[Any]:
    """Lesions' `weights`, (lesions, ...), summed by (curve, outside or inside, bin, ...)."""
    groups = curve_groups(logits.shape[1])
    sums = np.zeros((len(groups), 2, len(edges) + 1, *weights.shape[1:]), weights.dtype)
    for curve, group in enumerate(groups):
        log_odds = logits[:, group] - logsumexp(np.delete(logits, group, 1), axis=1)
        inside = np.equal(targets, group).astype(np.int64)
        np.add.at(sums[curve], (inside, np.searchsorted(edges, log_odds)), weights)
    return sums
