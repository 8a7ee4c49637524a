"""The Swin branch (I-VISTA 2.3.1): what a nodule looks like within its slices."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from shared_models.study.networks import Swin
from shared_models.training.backbones import Pretrained, make_backbone
from shared_models.training.batches import Batch, Example
from shared_models.training.images import flip_and_turn, standardise
from shared_models.training.network import Branch
from shared_models.training.slices import max_over_slices, per_slice


class SwinBranch(Branch):
    """A Swin Transformer on each nodule patch, max-pooled over the nodule's slices."""

    name = "swin"

    def __init__(
        self, settings: Swin, *, canvas: int, groups: int, pretrained: Pretrained | None
    ) -> None:
        super().__init__()
        self.settings = settings
        # The published 7 x 7 windows tile a 224 canvas; on a smaller one they'd be mostly padding.
        window = 7 if canvas % 224 == 0 else 8
        self.backbone = make_backbone(
            settings.backbone, pretrained, settings.stride, img_size=canvas, window_size=window
        )
        self.dropout = nn.Dropout(settings.dropout)
        self.add_scaling(self.backbone.num_features)  # Set only by `Workbench.load_whole`.
        self.add_head(self.backbone.num_features, groups)

    def read(self, example: Example) -> Mapping[str, Tensor]:
        patches = example["patches"]
        count = min(len(patches), self.settings.slices)
        places = torch.arange(count, device=patches.device)
        chosen = (2 * places + 1) * len(patches) // (2 * count)
        patches = patches[chosen]
        if not self.settings.outline:
            return {"patches": patches[:, None].expand(-1, 3, -1, -1)}
        masks = example["patch_masks"][chosen]
        nodules = (patches * (masks / 255)).to(torch.uint8)
        return {"patches": torch.stack([patches, nodules, masks], 1)}

    def augment(self, images: Tensor) -> Tensor:
        return flip_and_turn(images)

    def backbones(self) -> list[nn.Module]:
        return [self.backbone]

    def describe(self, batch: Batch) -> Tensor:
        patches = batch.inputs["patches"]
        features = per_slice(lambda x: self.backbone(standardise(x)), patches, batch.present)
        pooled: Tensor = self.dropout(self.scale(max_over_slices(features, batch.present)))
        return pooled
