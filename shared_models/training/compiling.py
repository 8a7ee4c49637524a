"""Compiled backbones, replayed as CUDA graphs, where a study is long enough to pay for them."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import torch

from shared_models.training.network import Network
from shared_models.training.runtime import Runtime

# Compiling takes minutes, and saves tens of milliseconds of kernel launches in a step.
FEWEST_STEPS = 10_000
OPTIONS = {"mode": "reduce-overhead"}


def pays_back(runtime: Runtime, steps: int) -> bool:
    """Whether to compile for a job of `steps` at this site. PyTorch needs Triton and gcc for it."""
    is_possible = runtime.device.type == "cuda" and find_spec("triton") and shutil.which("gcc")
    return steps >= FEWEST_STEPS and bool(is_possible)


@contextmanager
def compiled(network: Network, wanted: bool) -> Iterator[None]:
    """For training alone: validation has other shapes and precisions, each to be compiled anew."""
    backbones = network.backbones() if wanted else []
    for backbone in backbones:
        # PyTorch keeps what it has compiled with the function's code, so this is free next round.
        vars(backbone)["forward"] = torch.compile(backbone.forward, **OPTIONS)  # type: ignore[call-overload]
    try:
        yield
    finally:
        for backbone in backbones:
            del vars(backbone)["forward"]
