"""Standardising a network's features, from sums that add up over sites."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from shared_models.training.batches import Example
from shared_models.training.network import Network
from shared_models.training.runtime import Runtime
from shared_models.training.trainer import read_out

# Below this share of its mean, a feature's spread is rounding error, and it counts as constant.
SMALLEST_RELATIVE_SD = 1e-6


def measure(network: Network, examples: Sequence[Example], runtime: Runtime) -> NDArray[np.float64]:
    """(3, width): the count, the sum and the sum of squares of each unscaled feature."""
    batches = read_out(network, examples, runtime.in_float32(), network.unscaled)
    features = torch.cat([network.mean[None][:0], *batches]).double().cpu().numpy()
    return np.stack([(features**power).sum(0) for power in range(3)])


def starting_arrays(
    network: Network, sums: NDArray[np.float64], group_counts: Sequence[int]
) -> dict[str, NDArray[np.float32]]:
    """The scaling that `measure` gives, and a last layer that knows how common groups are."""
    mean, squares = sums[1:] / np.maximum(sums[0], 1)
    sd = np.sqrt(np.maximum(squares - mean**2, 0))
    arrays = {
        "mean": mean,
        "sd": np.where(sd > SMALLEST_RELATIVE_SD * np.abs(mean), sd, 1),
        "head.bias": np.log(network.trained_shares(group_counts)),
    }
    return {name: array.astype(np.float32) for name, array in arrays.items()}
