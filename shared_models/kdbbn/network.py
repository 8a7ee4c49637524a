"""KDBBN's two-branch network, its loss and its class activation maps."""

import math
from collections.abc import Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from shared_models.kdbbn.rebalancing import RebalancingUnit, group_weights
from shared_models.study.networks import Kdbbn
from shared_models.training.backbones import Pretrained, make_backbone
from shared_models.training.batches import Batch, Example, collate
from shared_models.training.images import flip_and_tilt, standardise
from shared_models.training.network import Network, Objective
from shared_models.training.slices import mean_over_slices, per_slice

CRF = 0
"""The CRF image's place among a slice's extracts."""
MAX_TILT_DEGREES = 15.0


class BilateralBranchNetwork(Network):
    """The representation and rebalance branches, joined in one linear layer."""

    def __init__(self, settings: Kdbbn, *, groups: int, pretrained: Pretrained | None) -> None:
        super().__init__()
        self.settings = settings
        self.representation = make_backbone(settings.representation, pretrained)
        self.rebalance = make_backbone(settings.rebalance, pretrained)
        if settings.normalisation == "frozen" and not settings.pretrained:
            _use_group_norm(self)
        self.widths: list[int] = [self.representation.num_features, self.rebalance.num_features]
        self.head = nn.Linear(sum(self.widths), groups)
        if settings.pretrained:
            # A random head's errors would be the first thing that the backbones learn from.
            nn.init.normal_(self.head.weight, std=1e-3)
        self.to(memory_format=torch.channels_last)

    def read(self, example: Example) -> Mapping[str, Tensor]:
        return {"images": example["extracts"][:, CRF]}

    def pair_logits(self, for_representation: Tensor, for_rebalance: Tensor) -> Tensor:
        """Logits of pairs of standardised images, each (pairs, size, size)."""
        alpha = self.settings.alpha
        f_r = self.representation(_in_colour(for_representation))
        f_e = self.rebalance(_in_colour(for_rebalance))
        logits: Tensor = self.head(torch.cat([alpha * f_r, (1 - alpha) * f_e], 1))
        return logits.float()

    def forward(self, batch: Batch) -> Tensor:
        """Both branches read the CRF image; a lesion's probability is the mean over its slices."""
        logits = per_slice(lambda x: self.pair_logits(x, x), self._images(batch), batch.present)
        probabilities = mean_over_slices(logits.softmax(2), batch.present)
        return probabilities.clamp_min(torch.finfo(torch.float32).tiny).log()

    def objective(self, examples: Sequence[Example], group_counts: Sequence[int]) -> Objective:
        """alpha CE(p, y_r) + (1 - alpha) CE(p, y_e), on one slice of each lesion."""
        settings = self.settings
        unit = RebalancingUnit(
            examples, group_counts=group_counts, beta=settings.beta, gamma=settings.gamma
        )
        return lambda lesions: self._pair_losses(lesions, *unit.draw(len(lesions)), unit.weight)

    def patient_objective(self, group_counts: Sequence[int]) -> Objective:
        """Both branches see the same lesion, through two extractors; gamma weighs its loss."""
        weights = group_weights(group_counts, self.settings.gamma).float().to(self.device)

        def losses(lesions: Sequence[Example]) -> Tensor:
            extractors = torch.tensor(self.settings.beta).multinomial(len(lesions), True)
            own = weights[[lesion.target for lesion in lesions]]
            return self._pair_losses(lesions, lesions, extractors, own)

        return losses

    def class_activation_maps(self, crf_images: Tensor) -> Tensor:
        """(slices, size, size) of grey levels to (slices, groups, size, size).

        A map's mean plus the head's bias is that slice's logit.
        """
        images = _in_colour(standardise(crf_images))
        shares = (self.settings.alpha, 1 - self.settings.alpha)
        maps = [
            functional.interpolate(
                share * torch.einsum("gc,nchw->nghw", weights, branch.forward_features(images)),
                images.shape[2:],
                mode="bilinear",
            )
            for share, weights, branch in zip(
                shares,
                self.head.weight.split(self.widths, 1),
                (self.representation, self.rebalance),
                strict=True,
            )
        ]
        return maps[0] + maps[1]

    def statistics(self) -> list[str]:
        if self.settings.normalisation == "frozen":
            return []
        return [name for name, buffer in self.named_buffers() if buffer.is_floating_point()]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.settings.normalisation == "frozen":
            for module in self.modules():
                if isinstance(module, nn.BatchNorm2d):
                    module.eval()
        return self

    def _pair_losses(
        self,
        lesions: Sequence[Example],
        partners: Sequence[Example],
        extractors: Tensor,
        weight: Tensor | float,
    ) -> Tensor:
        plain = self._one_slice_each(lesions, torch.full((len(lesions),), CRF))
        rebalanced = self._one_slice_each(partners, extractors)
        logits = self.pair_logits(self._images(plain)[:, 0], self._images(rebalanced)[:, 0])
        loss_r = functional.cross_entropy(logits, plain.targets, reduction="none")
        loss_e = functional.cross_entropy(logits, rebalanced.targets, reduction="none")
        return self.settings.alpha * loss_r + (1 - self.settings.alpha) * weight * loss_e

    def _images(self, batch: Batch) -> Tensor:
        images = standardise(batch.inputs["images"])
        return flip_and_tilt(images, MAX_TILT_DEGREES) if self.augmenting else images

    def _one_slice_each(self, lesions: Sequence[Example], extractors: Tensor) -> Batch:
        remaining = iter(extractors)

        def read(lesion: Example) -> Mapping[str, Tensor]:
            extracts = lesion["extracts"]
            return {"images": extracts[torch.randint(len(extracts), (1,)), next(remaining)]}

        return collate(lesions, read, self.device)


def _in_colour(images: Tensor) -> Tensor:
    return images[:, None].expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)


def _use_group_norm(module: nn.Module) -> None:
    for name, child in module.named_children():
        if isinstance(child, nn.BatchNorm2d):
            norm = nn.GroupNorm(math.gcd(4, child.num_features), child.num_features)
            norm.weight = child.weight  # ResNets start each block's last scale at zero.
            # timm's DenseNet keeps the activation inside its BatchNorm.
            setattr(module, name, nn.Sequential(norm, getattr(child, "act", nn.Identity())))
        else:
            _use_group_norm(child)
