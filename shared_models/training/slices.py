"""Running a 2D network over the slices of padded lesions, and pooling over them."""

from collections.abc import Callable

import torch
from torch import Tensor

from shared_models.training.runtime import send


def per_slice(network: Callable[[Tensor], Tensor], images: Tensor, present: Tensor) -> Tensor:
    """(lesions, slices, ...) in, (lesions, slices, ...) out, zero on padding.

    Only real slices are computed, in one of a few batch sizes: PyTorch keeps kernels and buffers
    for each shape that it meets, which would otherwise grow to many gigabytes.
    """
    real = send(present.flatten().nonzero()[:, 0], images.device)
    step = max(1, 2 ** len(real).bit_length() // 8)
    filled = torch.cat([real, real[: -len(real) % step]])
    answers = network(images.flatten(0, 1)[filled])[: len(real)]
    padded = answers.new_zeros(present.numel(), *answers.shape[1:])
    return padded.index_copy(0, real, answers).unflatten(0, present.shape)


def max_over_slices(features: Tensor, present: Tensor) -> Tensor:
    """Global max pooling: (lesions, slices, width) to (lesions, width)."""
    return features.masked_fill(~send(present, features.device)[..., None], -torch.inf).amax(1)


def mean_over_slices(values: Tensor, present: Tensor) -> Tensor:
    """(lesions, slices, width) to (lesions, width)."""
    weights = send(present, values.device)[..., None]
    return (values * weights).sum(1) / weights.sum(1)
