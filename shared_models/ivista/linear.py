"""A linear classifier on standardised features.

It is the radiomic branch (I-VISTA 2.4), the last layer of a branch whose backbone is frozen, and
the size-only baseline.
"""

from collections.abc import Mapping

from torch import Tensor

from shared_models.training.batches import Batch, Example
from shared_models.training.network import LIMIT_SD, Branch


class LinearBranch(Branch):
    """Reads the vector that a lesion has under the name `source`."""

    is_small = True

    def __init__(self, name: str, *, source: str, width: int, groups: int) -> None:
        super().__init__()
        self.name, self._source = name, source
        self.add_scaling(width)
        self.add_head(width, groups)

    def read(self, example: Example) -> Mapping[str, Tensor]:
        return {"features": example[self._source].view(1, -1)}

    def unscaled(self, batch: Batch) -> Tensor:
        return batch.inputs["features"][:, 0].float()

    def describe(self, batch: Batch) -> Tensor:
        return self.scale(self.unscaled(batch)).clamp(-LIMIT_SD, LIMIT_SD)
