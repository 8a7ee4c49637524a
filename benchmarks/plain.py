"""The two models as one would first write them with timm: eager, float32, fed from the host."""

from collections.abc import Sequence

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

CANVAS = 224


class PlainSwin(nn.Module):
    """Each slice of a nodule on a 224 canvas, max-pooled."""

    def __init__(self, backbone: str, *, pretrained: bool = False) -> None:
        super().__init__()
        self.backbone = timm.create_model(backbone, pretrained=pretrained, num_classes=0)
        self.head = nn.LazyLinear(2)
        self([torch.zeros(1, 2, 2)])

    def forward(self, nodules: Sequence[Tensor]) -> Tensor:
        slices = torch.cat(list(nodules))
        padded = functional.pad(slices, [(CANVAS - slices.shape[-1]) // 2] * 4)
        features = self.backbone(_in_colour(padded, self)).split([len(one) for one in nodules])
        logits: Tensor = self.head(torch.stack([one.amax(0) for one in features]))
        return logits


class PlainKdbbn(nn.Module):
    """Two backbones and one linear layer."""

    def __init__(self, backbones: Sequence[str]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(timm.create_model(name, num_classes=0) for name in backbones)
        self.head = nn.LazyLinear(3)
        self([torch.zeros(2, 64, 64)] * 2)

    def forward(self, pairs: Sequence[Tensor]) -> Tensor:
        sides = zip(self.branches, torch.stack(list(pairs), 1), strict=True)
        features = [branch(_in_colour(images, self)) for branch, images in sides]
        logits: Tensor = self.head(torch.cat(features, 1))
        return logits


def train_plainly(
    network: nn.Module, lesions: Sequence[Tensor], targets: Tensor, *, batch_size: int
) -> None:
    """One epoch."""
    optimiser = torch.optim.AdamW(network.train().parameters(), 5e-5, weight_decay=0.05)
    for chosen in torch.randperm(len(lesions)).split(batch_size):
        logits = network([lesions[index] for index in chosen])
        optimiser.zero_grad()
        functional.cross_entropy(logits, targets[chosen].to(logits.device)).backward()
        optimiser.step()


def _in_colour(grey: Tensor, network: nn.Module) -> Tensor:
    images = grey.to(next(network.parameters()).device).float()
    return ((images / 255 - 0.449) / 0.226)[:, None].repeat(1, 3, 1, 1)
