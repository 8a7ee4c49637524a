"""The CAE-Transformer (I-VISTA 2.3.2): how a nodule changes from slice to slice."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from shared_models.ivista.autoencoder import CODE_WIDTH
from shared_models.training.batches import Batch, Example
from shared_models.training.network import Branch
from shared_models.training.runtime import send
from shared_models.training.slices import max_over_slices, mean_over_slices, per_slice

BLOCKS = 3
HEADS = 5
KEY_SIZE = 128
MLP_WIDTH = 256
FEATURES = 32


class CaeTransformer(Branch):
    """A Transformer encoder whose tokens are the frozen CAE's slice codes."""

    name = "cae"

    def __init__(self, *, max_slices: int, groups: int, dropout: float) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.02 * torch.randn(max_slices, CODE_WIDTH))
        self.blocks = nn.ModuleList(EncoderBlock(dropout) for _ in range(BLOCKS))
        self.norm = nn.LayerNorm(CODE_WIDTH)
        self.dense = nn.Linear(CODE_WIDTH, FEATURES)
        self.add_scaling(CODE_WIDTH)
        self.add_head(FEATURES, groups)

    def read(self, example: Example) -> Mapping[str, Tensor]:
        return {"codes": example["codes"]}

    def unscaled(self, batch: Batch) -> Tensor:
        return mean_over_slices(batch.inputs["codes"], batch.present)

    def describe(self, batch: Batch) -> Tensor:
        codes = self.scale(batch.inputs["codes"])
        present = batch.present
        x = codes + self.positions[: codes.shape[1]]
        for block in self.blocks:
            x = block(x, present)
        return functional.gelu(self.dense(max_over_slices(self.norm(x), present)))


class EncoderBlock(nn.Module):
    """A pre-norm block. PyTorch's own can't have heads whose sizes don't add up to its width."""

    def __init__(self, dropout: float) -> None:
        super().__init__()
        self.to_qkv = nn.Sequential(
            nn.LayerNorm(CODE_WIDTH), nn.Linear(CODE_WIDTH, 3 * HEADS * KEY_SIZE)
        )
        self.from_heads = nn.Sequential(
            nn.Linear(HEADS * KEY_SIZE, CODE_WIDTH), nn.Dropout(dropout)
        )
        self.mlp = nn.Sequential(
            nn.LayerNorm(CODE_WIDTH),
            nn.Linear(CODE_WIDTH, MLP_WIDTH),
            nn.GELU(),
            nn.Linear(MLP_WIDTH, CODE_WIDTH),
            nn.Dropout(dropout),
        )

    def forward(self, x: Tensor, present: Tensor) -> Tensor:
        """`x` is (lesions, slices, CODE_WIDTH); no slice attends to padding."""
        qkv = per_slice(self.to_qkv, x, present)
        q, k, v = qkv.unflatten(2, (3, HEADS, KEY_SIZE)).permute(2, 0, 3, 1, 4)
        visible = send(present, x.device)[:, None, None]
        heads = functional.scaled_dot_product_attention(q, k, v, visible)
        x = x + per_slice(self.from_heads, heads.transpose(1, 2).flatten(2), present)
        return x + per_slice(self.mlp, x, present)
