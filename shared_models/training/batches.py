"""Lesions as the networks read them, one at a time and in batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from shared_models.training.runtime import send
from shared_models.training.store import read_input

UNLABELLED = -1


@dataclass(frozen=True, kw_only=True, eq=False)
class Example:
    """One lesion. `example[name]` is a cached input, or a feature from a frozen network."""

    file: Path
    patient: int
    target: int = UNLABELLED
    """The index of its group among the model's outputs."""
    features: Mapping[str, Tensor] = field(default_factory=dict)
    read_input: Callable[[Path, str], Tensor] = read_input

    def __getitem__(self, name: str) -> Tensor:
        return self.features[name] if name in self.features else self.read_input(self.file, name)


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

    def __len__(self) -> int:
        return len(self.present)

    def __getitem__(self, lesions: slice) -> Self:
        return replace(
            self,
            inputs={name: values[lesions] for name, values in self.inputs.items()},
            present=self.present[lesions],
            targets=self.targets[lesions],
            patients=self.patients[lesions],
        )


def collate(examples: Sequence[Example], read: Reader, device: torch.device) -> Batch:
    """Read lesions onto `device`."""
    rows = [read(example) for example in examples]
    lengths = torch.tensor([len(next(iter(row.values()))) for row in rows])
    return Batch(
        inputs={
            name: pad_sequence([send(row[name], device) for row in rows], batch_first=True)
            for name in rows[0]
        },
        present=torch.arange(int(lengths.max())) < lengths[:, None],
        targets=send(torch.tensor([example.target for example in examples]), device),
        patients=torch.tensor([example.patient for example in examples]),
    )
