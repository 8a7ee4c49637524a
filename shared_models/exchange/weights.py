"""A network's weights as a value that every party names by the same digest."""

import errno
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from torch import nn

from shared_models.errors import InputError
from shared_models.storage import replacing

Floats = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Weights:
    """Parameters and floating-point buffers, never changed in place. Integer buffers stay out."""

    arrays: Mapping[str, Floats]

    @classmethod
    def of(cls, network: nn.Module) -> Self:
        """A copy of a network's weights."""
        return cls({name: t.cpu().numpy().copy() for name, t in _floats(network).items()})

    @classmethod
    def view(cls, network: nn.Module) -> Self:
        """A network's weights, uncopied where they can be: good only until the network changes."""
        return cls({name: t.cpu().contiguous().numpy() for name, t in _floats(network).items()})

    @classmethod
    def read(cls, path: Path, digest: str) -> Self:
        """Read stored weights, which must have `digest`."""
        fix = "Restore the folder from a copy"
        try:
            weights = cls(safetensors.numpy.load_file(path))
        except (OSError, SafetensorError) as error:
            raise InputError(path, f"it can't be read ({error})", fix) from error
        if weights.digest != digest:
            raise InputError(path, "its weights are not the ones that were saved", fix)
        return weights

    def write(self, path: Path, metadata: dict[str, str] | None = None) -> None:
        """Store the weights as safetensors."""
        with replacing(path) as partial:
            try:
                safetensors.numpy.save_file(dict(self.arrays), partial, metadata)
            except SafetensorError as error:
                raise OSError(errno.EIO, str(error)) from error

    def load_into(self, network: nn.Module) -> None:
        """Set every weight of `network`."""
        for name, tensor in _floats(network).items():
            tensor.copy_(torch.from_numpy(self.arrays[name]))

    @cached_property
    def digest(self) -> str:
        """SHA-256 of the names, types, shapes and values."""
        arrays = sorted(self.arrays.items())
        digest = hashlib.sha256(json.dumps([(n, a.dtype.str, a.shape) for n, a in arrays]).encode())
        for _, array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def _floats(network: nn.Module) -> dict[str, torch.Tensor]:
    return {name: t for name, t in network.state_dict().items() if t.is_floating_point()}
