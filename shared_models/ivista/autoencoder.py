"""The convolutional auto-encoder (I-VISTA 2.3.2), which gives each lung slice a code."""

from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from shared_models.training.batches import Batch, Example
from shared_models.training.images import flip_and_turn
from shared_models.training.network import Network
from shared_models.training.slices import mean_over_slices, per_slice

CHANNELS = (1, 16, 32, 64, 128, 256)
CODE_WIDTH = 256


class Autoencoder(Network):
    """Five convolutions, each max-pooled, and a dense layer; the decoder mirrors them."""

    def __init__(self, *, size: int, fine_tuning: bool) -> None:
        super().__init__()
        steps = list(pairwise(CHANNELS))
        self.side = size >> len(steps)
        self.down = nn.ModuleList(nn.Conv2d(a, b, 3, padding=1) for a, b in steps)
        self.to_code = nn.Linear(CHANNELS[-1] * self.side**2, CODE_WIDTH)
        self.from_code = nn.Linear(CODE_WIDTH, CHANNELS[-1] * self.side**2)
        self.up = nn.ModuleList(nn.Conv2d(b, a, 3, padding=1) for a, b in reversed(steps))
        self.to(memory_format=torch.channels_last)
        if fine_tuning:
            # Section 3: only the middle dense layer and the convolutions on either side of it.
            self.requires_grad_(False)
            for layer in (self.down[-1], self.to_code, self.from_code, self.up[0]):
                layer.requires_grad_(True)

    def read(self, example: Example) -> Mapping[str, Tensor]:
        return {"slices": example["lung_slices"][:, None]}

    def augment(self, images: Tensor) -> Tensor:
        return flip_and_turn(images)

    def encode(self, grey: Tensor) -> Tensor:
        """(slices, 1, size, size) of grey levels to (slices, CODE_WIDTH)."""
        x = grey / 255
        for convolution in self.down:
            x = functional.max_pool2d(convolution(x), 2).relu()
        codes: Tensor = self.to_code(x.flatten(1))
        return codes

    def decode(self, codes: Tensor) -> Tensor:
        """(slices, CODE_WIDTH) to (slices, 1, size, size), 1 being white."""
        x: Tensor = self.from_code(codes).unflatten(1, (-1, self.side, self.side))
        for convolution in self.up:
            x = convolution(functional.interpolate(x.relu(), scale_factor=2))
        return x

    def assess(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The mean squared error. Nothing is classified, so every lesion is in group 0."""
        errors = per_slice(self._squared_error, batch.inputs["slices"], batch.present)
        return mean_over_slices(errors, batch.present)[:, 0], torch.zeros_like(batch.targets)

    def features(self, batch: Batch) -> Mapping[str, Tensor]:
        return {"codes": per_slice(self.encode, batch.inputs["slices"], batch.present)}

    def _squared_error(self, grey: Tensor) -> Tensor:
        return (self.decode(self.encode(grey)).float() - grey / 255).square().mean((2, 3))
