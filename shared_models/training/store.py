"""Cached inputs, read from disk once and then kept where they are used."""

from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

CPU_BYTES = 1 << 30
GPU_SHARE = 0.2


def read_input(file: Path, name: str) -> Tensor:
    """One array of a case's file."""
    with safe_open(file, "pt") as arrays:
        found: Tensor = arrays.get_tensor(name)
    return found


class InputStore:
    """Keeps inputs on a device until its room is full, and reads the rest each time.

    Nothing is evicted: an epoch reads every lesion once, so the oldest is no worse than any other.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._room = device, CPU_BYTES
        if device.type == "cuda":
            self._room = int(GPU_SHARE * torch.cuda.get_device_properties(device).total_memory)
        self._kept: dict[tuple[Path, str], Tensor] = {}

    def __call__(self, file: Path, name: str) -> Tensor:
        if (found := self._kept.get((file, name))) is None:
            found = read_input(file, name)
            if found.nbytes <= self._room:
                self._room -= found.nbytes
                # A copy, since each mapped file would count against the system's limit on them.
                found = self._kept[file, name] = found.to(self._device, copy=True)
        return found
