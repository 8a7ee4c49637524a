"""KDBBN's two backbones, and their class activation maps."""

import math
from collections.abc import Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from shared_models.kdbbn.bilateral import BRANCHES, Bilateral
from shared_models.study.networks import Kdbbn
from shared_models.training.backbones import Pretrained, make_backbone
from shared_models.training.batches import Batch, Example
from shared_models.training.images import flip_and_tilt, standardise
from shared_models.training.slices import per_slice

MAX_TILT_DEGREES = 15.0


class BilateralBranchNetwork(Bilateral):
    """The representation and rebalance branches, from images to logits."""

    def __init__(self, settings: Kdbbn, *, groups: int, pretrained: Pretrained | None) -> None:
        super().__init__(settings)
        self.representation, self.rebalance = (
            make_backbone(name, pretrained, settings.stride, settings.pooling)
            for name in (settings.representation, settings.rebalance)
        )
        if settings.normalisation == "frozen" and not settings.pretrained:
            _use_group_norm(self)
        self.widths = [self.representation.num_features, self.rebalance.num_features]
        self.add_scaling(sum(self.widths))
        self.head = nn.Linear(sum(self.widths), groups)
        if settings.pretrained:
            # A random head's errors would be the first thing that the backbones learn from.
            nn.init.normal_(self.head.weight, std=1e-3)
        self.to(memory_format=torch.channels_last)

    def sources(self, lesion: Example) -> tuple[Tensor, Tensor]:
        extracts = lesion["extracts"]
        return extracts[:, self.image], extracts

    def augment(self, images: Tensor) -> Tensor:
        return flip_and_tilt(images, MAX_TILT_DEGREES)

    def backbones(self) -> list[nn.Module]:
        return [self.representation, self.rebalance]

    def slice_features(self, batch: Batch) -> Tensor:
        both = zip(self.backbones(), BRANCHES, strict=True)
        parts = [_run(backbone, batch.inputs[name], batch.present) for backbone, name in both]
        return self.scale(torch.cat(parts, -1))

    def read(self, example: Example) -> Mapping[str, Tensor]:
        if self.settings.trainable == "all":
            return super().read(example)
        return {**super().read(example), "extracts": example["extracts"]}

    def features(self, batch: Batch) -> Mapping[str, Tensor]:
        """For a `BilateralHead`. Those of extractors that it never reads are left at zero."""
        extracts, beta = batch.inputs["extracts"], self.settings.beta
        f_r = _run(self.representation, extracts[:, :, self.image], batch.present)
        f_e = f_r.new_zeros(*extracts.shape[:3], self.widths[1])
        for extractor in {self.image, *(index for index, share in enumerate(beta) if share)}:
            f_e[:, :, extractor] = _run(self.rebalance, extracts[:, :, extractor], batch.present)
        return {"kdbbn.representation": f_r, "kdbbn.rebalance": f_e}

    def class_activation_maps(self, grey: Tensor) -> Tensor:
        """(slices, size, size) of grey levels to (slices, groups, size, size).

        With average pooling, a map's mean plus the head's bias is that slice's logit.
        """
        images = _in_colour(grey)
        widths: Sequence[int] = list(self.widths)
        maps = [
            functional.interpolate(
                share
                * functional.conv2d(
                    branch.forward_features(images),
                    (weights / sd)[..., None, None],
                    -weights @ (mean / sd),
                ),
                images.shape[2:],
                mode="bilinear",
            )
            for share, branch, weights, mean, sd in zip(
                (self.settings.alpha, 1 - self.settings.alpha),
                (self.representation, self.rebalance),
                *(values.split(widths, -1) for values in (self.head.weight, self.mean, self.sd)),
                strict=True,
            )
        ]
        return maps[0] + maps[1]

    def statistics(self) -> list[str]:
        if self.settings.normalisation == "frozen":
            return []
        return [name for name, _ in self.named_buffers() if name.endswith(("_mean", "_var"))]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.settings.normalisation == "frozen":
            for module in self.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()
        return self


def _run(backbone: nn.Module, grey: Tensor, present: Tensor) -> Tensor:
    return per_slice(lambda images: backbone(_in_colour(images)), grey, present)


def _in_colour(grey: Tensor) -> Tensor:
    images = standardise(grey)[:, None].expand(-1, 3, -1, -1)
    return images.contiguous(memory_format=torch.channels_last)


def _use_group_norm(module: nn.Module) -> None:
    for name, child in module.named_children():
        if isinstance(child, nn.BatchNorm2d):
            norm = nn.GroupNorm(math.gcd(4, child.num_features), child.num_features)
            norm.weight = child.weight  # ResNets start each block's last scale at zero.
            # timm's DenseNet keeps the activation inside its BatchNorm.
            setattr(module, name, nn.Sequential(norm, getattr(child, "act", nn.Identity())))
        else:
            _use_group_norm(child)
