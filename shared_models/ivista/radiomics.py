"""The radiomic branch (I-VISTA 2.4), with a linear classifier so that it can be scored alone."""

from collections.abc import Mapping

from torch import Tensor

from shared_models.training.batches import Batch, Example
from shared_models.training.network import Branch

# One extreme kurtosis would otherwise outweigh every other feature of its lesion.
LIMIT_SD = 5.0


class RadiomicsBranch(Branch):
    """Features standardised by the federation's mean and standard deviation."""

    name = "radiomics"

    def __init__(self, *, features: int, groups: int) -> None:
        super().__init__()
        self.add_head(features, groups)

    def read(self, example: Example) -> Mapping[str, Tensor]:
        return {"radiomics": example["radiomics"].float()[None]}

    def describe(self, batch: Batch) -> Tensor:
        return batch.inputs["radiomics"][:, 0]

    def embed(self, batch: Batch) -> Tensor:
        return super().embed(batch).clamp(-LIMIT_SD, LIMIT_SD)
