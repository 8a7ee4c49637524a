"""What the trainer needs of a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from shared_models.training.batches import Batch, Example, collate

# Lesions in, one loss for each out.
Objective = Callable[[Sequence[Example]], Tensor]


class Network(nn.Module, ABC):
    """A network that reads lesions. A classifier's `forward` gives logits, (lesions, groups)."""

    augmenting = False
    """Set by the trainer while it wants augmented images."""

    @abstractmethod
    def read(self, example: Example) -> Mapping[str, Tensor]:
        """What this network needs of a lesion; see `Reader`."""

    def batch(self, examples: Sequence[Example]) -> Batch:
        """Lesions on this network's device."""
        return collate(examples, self.read, self.device)

    def assess(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each lesion's loss, and the group that it is assigned to."""
        logits = self(batch).float()
        return functional.cross_entropy(logits, batch.targets, reduction="none"), logits.argmax(1)

    def objective(self, examples: Sequence[Example], group_counts: Sequence[int]) -> Objective:
        """What to minimise at a site with `examples`, given the whole federation's counts."""
        return lambda lesions: self.assess(self.batch(lesions))[0]

    def patient_objective(self, group_counts: Sequence[int]) -> Objective:
        """For differential privacy: a loss that reads no lesion but those that it is given."""
        return Network.objective(self, (), group_counts)

    def last_layer(self) -> list[nn.Parameter]:
        """What `trainable = "head"` trains."""
        return list(self.get_submodule("head").parameters())

    def features(self, batch: Batch) -> Mapping[str, Tensor]:
        """What later networks read from this one, each (lesions, slices or 1, width)."""
        return {}

    def statistics(self) -> list[str]:
        """The buffers that training changes, which the federation averages."""
        return []

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device


class Branch(Network):
    """A classifier whose last layer, `head`, reads a feature vector that fusion reads too."""

    name: str
    mean: Tensor
    sd: Tensor

    def add_head(self, width: int, groups: int) -> None:
        """A last layer that starts without opinion, after a scaling that the server may set."""
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("sd", torch.ones(width))
        self.head = nn.Linear(width, groups)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    @abstractmethod
    def describe(self, batch: Batch) -> Tensor:
        """(lesions, width), unscaled."""

    def embed(self, batch: Batch) -> Tensor:
        """What the last layer reads."""
        return (self.describe(batch) - self.mean) / self.sd

    def forward(self, batch: Batch) -> Tensor:
        logits: Tensor = self.head(self.embed(batch))
        return logits

    def features(self, batch: Batch) -> Mapping[str, Tensor]:
        vectors = self.embed(batch)[:, None]
        return {f"{self.name}.vector": vectors, f"{self.name}.logits": self.head(vectors)}
