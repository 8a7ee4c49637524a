"""KDBBN's last layer, learning from the features of frozen backbones."""

from collections.abc import Sequence

import torch
from torch import Tensor

from shared_models.kdbbn.bilateral import BRANCHES, Bilateral
from shared_models.study.networks import Kdbbn
from shared_models.training.batches import Batch, Example
from shared_models.training.network import LIMIT_SD, undecided_layer
from shared_models.training.slices import mean_over_slices


class BilateralHead(Bilateral):
    """Its weights have the names that they have in the whole network."""

    is_small = True

    def __init__(self, settings: Kdbbn, *, widths: Sequence[int], groups: int) -> None:
        super().__init__(settings)
        self.widths = widths
        self.add_scaling(sum(widths))
        self.head = undecided_layer(sum(widths), groups)

    def sources(self, lesion: Example) -> tuple[Tensor, Tensor]:
        return lesion["kdbbn.representation"], lesion["kdbbn.rebalance"]

    def unscaled(self, batch: Batch) -> Tensor:
        return mean_over_slices(_both(batch), batch.present)

    def slice_features(self, batch: Batch) -> Tensor:
        return self.scale(_both(batch)).clamp(-LIMIT_SD, LIMIT_SD)


def _both(batch: Batch) -> Tensor:
    return torch.cat([batch.inputs[name] for name in BRANCHES], -1)
