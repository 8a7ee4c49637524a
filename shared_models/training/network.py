"""What the trainer needs of a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from shared_models.training.batches import Batch, Example, collate

# One extreme feature would otherwise outweigh every other of its lesion.
LIMIT_SD = 5.0


@dataclass(frozen=True)
class Objective:
    """Lesions in, one loss for each out."""

    draw: Callable[[Sequence[Example]], Batch]
    """Makes every random choice of data, so that a batch can then be split without effect."""
    losses: Callable[[Batch], Tensor]

    def __call__(self, lesions: Sequence[Example]) -> Tensor:
        return self.losses(self.draw(lesions))


class Network(nn.Module, ABC):
    """A network that reads lesions. A classifier's `forward` gives logits, (lesions, groups)."""

    is_small = False
    """Too small to gain from low precision."""
    augmenting = False
    """Set by the trainer while it wants augmented images."""
    most_lesions: int | None = None
    """Set by the trainer once a batch has not fitted in memory: how many it takes at once."""
    mean: Tensor
    sd: Tensor

    @abstractmethod
    def read(self, example: Example) -> Mapping[str, Tensor]:
        """What this network needs of a lesion; see `Reader`."""

    def augment(self, images: Tensor) -> Tensor:
        """A random variant of one of a batch's inputs."""
        return images

    def batch(self, examples: Sequence[Example]) -> Batch:
        """Lesions on this network's device."""
        return self.augmented(collate(examples, self.read, self.device))

    def augmented(self, batch: Batch) -> Batch:
        """`batch`, varied if the trainer wants that."""
        if not self.augmenting:
            return batch
        return replace(batch, inputs={name: self.augment(x) for name, x in batch.inputs.items()})

    def assess(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each lesion's loss, and the group that it is assigned to."""
        logits = self(batch).float()
        return functional.cross_entropy(logits, batch.targets, reduction="none"), logits.argmax(1)

    def objective(
        self, examples: Sequence[Example], group_counts: Sequence[int], progress: float = 0.0
    ) -> Objective:
        """What to minimise at a site with `examples`, given the whole federation's counts and the
        share of the rounds that is done."""
        return Objective(self.batch, lambda batch: self.assess(batch)[0])

    def patient_objective(self, group_counts: Sequence[int], progress: float = 0.0) -> Objective:
        """For differential privacy: a loss that reads no lesion but those that it is given."""
        return Network.objective(self, (), group_counts)

    def trained_shares(self, group_counts: Sequence[int]) -> list[float]:
        """How common each group seems to a network that has minimised `objective`."""
        return [count / sum(group_counts) for count in group_counts]

    def add_scaling(self, width: int) -> None:
        """Room for the mean and standard deviation of `unscaled`, which are set from outside."""
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("sd", torch.ones(width))

    def unscaled(self, batch: Batch) -> Tensor:
        """(lesions, width): the features that `scale` standardises."""
        raise NotImplementedError

    def scale(self, features: Tensor) -> Tensor:
        """Standardise along the last axis."""
        return (features - self.mean) / self.sd

    def features(self, batch: Batch) -> Mapping[str, Tensor]:
        """What later networks read from this one, each (lesions, slices or 1, ...)."""
        return {}

    def statistics(self) -> list[str]:
        """The buffers that training changes, which the federation averages."""
        return []

    def backbones(self) -> list[nn.Module]:
        """The parts that take a training step's time."""
        return []

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device


def undecided_layer(width: int, groups: int) -> nn.Linear:
    """A last layer that starts without opinion."""
    layer = nn.Linear(width, groups)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Branch(Network):
    """A classifier whose last layer, `head`, reads a feature vector that fusion reads too."""

    name: str

    def add_head(self, width: int, groups: int) -> None:
        """The last layer."""
        self.head = undecided_layer(width, groups)

    @abstractmethod
    def describe(self, batch: Batch) -> Tensor:
        """(lesions, width): what the last layer reads."""

    def forward(self, batch: Batch) -> Tensor:
        logits: Tensor = self.head(self.describe(batch))
        return logits

    def features(self, batch: Batch) -> Mapping[str, Tensor]:
        vectors = self.describe(batch)[:, None]
        return {f"{self.name}.vector": vectors, f"{self.name}.logits": self.head(vectors)}
