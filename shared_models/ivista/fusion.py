"""Criss-cross fusion of the three branches (I-VISTA 2.5)."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import softmax
from torch import Tensor, nn

from shared_models.study.networks import Fusion
from shared_models.training.batches import Batch, Example
from shared_models.training.network import Network

SIDE = 10
# In the order Q, K, V.
BRANCHES = ("radiomics", "swin", "cae")
# Less than all the evidence, since an average of branches that are close beats the best of them.
EVIDENCE_SHARE = 0.5


def criss_cross_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Equations 4 and 5 on (lesions, H, W) maps.

    Each position attends to the H + W - 1 positions of its row and column, itself once.
    """
    height, width = q.shape[1:]
    position = torch.arange(height * width, device=q.device)
    row, column = position // width, position % width
    crossing = (row[:, None] == row) | (column[:, None] == column)
    affinity = q.flatten(1)[:, :, None] * k.flatten(1)[:, None, :]
    attention = affinity.masked_fill(~crossing, -torch.inf).softmax(2)
    return (attention @ v.flatten(1)[:, :, None]).view(v.shape)


def starting_mix(
    validation_losses: Mapping[str, float], patients: int
) -> dict[str, NDArray[np.float32]]:
    """Weigh each branch by the likelihood that it gave the validation patients."""
    losses = np.array([validation_losses[name] for name in BRANCHES])
    return {"mix": softmax(-EVIDENCE_SHARE * patients * losses).astype(np.float32)}


class CrissCrossFusion(Network):
    """Projects each branch's frozen features to a 10 x 10 map, attends, and classifies.

    As printed, the output only mixes values of V, the weakest branch. With `residual` the
    branches' own logits are added, and training starts from a weighted mean of them.
    """

    is_small = True

    def __init__(self, settings: Fusion, *, widths: Mapping[str, int], groups: int) -> None:
        super().__init__()
        residual = settings.residual
        self.projections = nn.ModuleList(nn.Linear(widths[name], SIDE**2) for name in BRANCHES)
        self.head = nn.Linear(SIDE**2, groups)
        self.mix = nn.Parameter(torch.ones(len(BRANCHES)) / len(BRANCHES)) if residual else None
        if residual:
            nn.init.zeros_(self.head.weight)
            nn.init.zeros_(self.head.bias)
        if settings.trainable == "head":
            self.projections.requires_grad_(False)
            self.head.weight.requires_grad_(not residual)
        elif self.mix is not None and not settings.held_out:
            # On their own training patients, the branch that has overfitted most looks best.
            self.mix.requires_grad_(False)

    def read(self, example: Example) -> Mapping[str, Tensor]:
        names = [f"{branch}.{part}" for branch in BRANCHES for part in ("vector", "logits")]
        return {name: example[name] for name in names}

    def forward(self, batch: Batch) -> Tensor:
        q, k, v = (
            project(batch.inputs[f"{name}.vector"]).view(-1, SIDE, SIDE)
            for name, project in zip(BRANCHES, self.projections, strict=True)
        )
        logits: Tensor = self.head(criss_cross_attention(q, k, v).flatten(1))
        if self.mix is None:
            return logits
        own = torch.cat([batch.inputs[f"{name}.logits"] for name in BRANCHES], 1)
        return logits + (self.mix[:, None] * own).sum(1)
