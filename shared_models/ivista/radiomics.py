"""The radiomic branch (I-VISTA 2.4), with a linear classifier so that it can be scored alone."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from shared_models.training.batches import Batch, Example
from shared_models.training.network import Branch

# One extreme kurtosis would otherwise outweigh every other feature of its lesion.
LIMIT_SD = 5.0


class RadiomicsBranch(Branch):
    """Features standardised by the federation's mean and standard deviation."""

    name = "radiomics"
    mean: Tensor
    sd: Tensor

    def __init__(self, *, features: int, groups: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("sd", torch.ones(features))
        self.head = nn.Linear(features, groups)
        nn.init.zeros_(self.head.weight)

    def read(self, example: Example) -> Mapping[str, Tensor]:
        return {"radiomics": example["radiomics"].float()[None]}

    def embed(self, batch: Batch) -> Tensor:
        return ((batch.inputs["radiomics"][:, 0] - self.mean) / self.sd).clamp(-LIMIT_SD, LIMIT_SD)
