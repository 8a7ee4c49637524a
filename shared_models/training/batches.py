"""Lesions as the networks read them, one at a time and in batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

UNLABELLED = -1


@dataclass(frozen=True, kw_only=True, eq=False)
class Example:
    """One lesion. `example[name]` is a cached input, or a feature from a frozen network."""

    file: Path
    patient: int
    target: int = UNLABELLED
    """The index of its group among the model's outputs."""
    features: Mapping[str, Tensor] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Tensor:
        if name in self.features:
            return self.features[name]
        with safe_open(self.file, "pt") as arrays:
            found: Tensor = arrays.get_tensor(name)
        return found


# Takes what a network needs from a lesion. Every tensor's first axis is the slices; a network
# that reads the lesion as a whole has one.
Reader = Callable[[Example], Mapping[str, Tensor]]


@dataclass(frozen=True, kw_only=True, eq=False)
class Batch:
    """Lesions padded to one number of slices."""

    inputs: Mapping[str, Tensor]
    """(lesions, slices, ...)"""
    present: Tensor
    """(lesions, slices): False on padding. Kept on the CPU, where it decides shapes."""
    targets: Tensor
    """(lesions,)"""
    patients: Tensor
    """(lesions,)"""


def collate(examples: Sequence[Example], read: Reader, device: torch.device) -> Batch:
    """Read lesions onto `device`."""
    rows = [read(example) for example in examples]
    lengths = torch.tensor([len(next(iter(row.values()))) for row in rows])
    return Batch(
        inputs={
            name: pad_sequence([row[name] for row in rows], batch_first=True).to(device)
            for name in rows[0]
        },
        present=torch.arange(int(lengths.max())) < lengths[:, None],
        targets=torch.tensor([example.target for example in examples], device=device),
        patients=torch.tensor([example.patient for example in examples], device=device),
    )
