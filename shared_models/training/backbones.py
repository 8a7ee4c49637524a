"""timm backbones, with their published weights or none."""

import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, cast

import timm
import torch
from timm.models import FeatureListNet
from torch import Tensor, nn

from shared_models.errors import LungFedError

# The papers' three families, small enough to learn from scratch on a laptop.
DEMO_BACKBONES: dict[str, tuple[str, dict[str, Any]]] = {
    "swin_demo": (
        "swin_tiny_patch4_window7_224",
        {"embed_dim": 32, "depths": (2, 2), "num_heads": (2, 4), "drop_path_rate": 0.0},
    ),
    "densenet_demo": ("densenet121", {"growth_rate": 8, "block_config": (2, 3, 3)}),
    "resnet_demo": ("resnet10t", {"channels": (16, 24, 32, 48), "stem_width": 16}),
}


@dataclass(frozen=True)
class Pretrained:
    """Where published weights come from: `folder/NAME.safetensors`, or else Hugging Face."""

    folder: Path | None = None


class Trunk(nn.Module):
    """A backbone's stages up to one whose feature map it pools."""

    def __init__(self, backbone: Any, stage: int, pooling: str) -> None:
        super().__init__()
        last = backbone.feature_info[stage]
        self.num_features: int = last["num_chs"]
        self._pool = torch.amax if pooling == "max" else torch.mean
        self._channels_last = getattr(backbone, "output_fmt", None) == "NHWC"
        self.stages = FeatureListNet(backbone, (stage,), flatten_sequential="." in last["module"])

    def forward_features(self, images: Tensor) -> Tensor:
        """(images, channels, height, width)"""
        maps: Tensor = self.stages(images)[0]
        return maps.permute(0, 3, 1, 2) if self._channels_last else maps

    def forward(self, images: Tensor) -> Tensor:
        return self._pool(self.forward_features(images), (2, 3))


def make_backbone(
    name: str, pretrained: Pretrained | None, stride: int = 32, pooling: str = "avg", **options: Any
) -> Any:
    """A backbone that gives pooled features. It has all its published weights, or none."""
    backbone = _whole_backbone(name, pretrained, options)
    # Not `num_classes=0` when it is made: with that, timm lets missing tensors pass in silence.
    backbone.reset_classifier(0, pooling)
    if stride == 32:
        return backbone
    stages = backbone.feature_info
    if not isinstance(stages, list) or stride not in [stage["reduction"] for stage in stages]:
        raise LungFedError(f"{name} can't end at a stride of {stride}. Set stride = 32.")
    if stages[-1]["reduction"] == stride:
        return backbone
    last = max(index for index, stage in enumerate(stages) if stage["reduction"] == stride)
    return Trunk(backbone, last, pooling)


def _whole_backbone(name: str, pretrained: Pretrained | None, options: dict[str, Any]) -> Any:
    architecture, sizes = DEMO_BACKBONES.get(name, (name, {}))
    if not timm.is_model(architecture):
        raise LungFedError(
            f"The study's backbone {name!r} is not a timm model. Check its spelling."
        )
    backbone: Any
    if pretrained is None:
        try:
            backbone = timm.create_model(architecture, **sizes, **options)
        except (TypeError, RuntimeError) as error:
            raise LungFedError(
                f"The study's backbone {name!r} doesn't suit its branch ({error}). Choose another."
            ) from error
    elif sizes:
        raise LungFedError(f"{name} has no published weights. Set pretrained = false in the study.")
    else:
        backbone = _with_weights(name, pretrained.folder, options)
    return backbone


def _with_weights(name: str, folder: Path | None, options: dict[str, Any]) -> nn.Module:
    file = f"{name}.safetensors"
    overlay = {"file": str(folder / file)} if folder else None
    try:
        with warnings.catch_warnings():
            # timm's resizing of Swin's position tables warns of nothing that a user can mend.
            warnings.filterwarnings("ignore", module="timm.layers.interpolate")
            return timm.create_model(
                name, pretrained=True, pretrained_cfg_overlay=overlay, **options
            )
    except Exception as error:
        reason = " ".join(str(error).split())[:200]
        raise LungFedError(
            f"The pretrained weights of {name} can't be loaded from {folder or 'Hugging Face'} "
            f"({reason}). Save model.safetensors from huggingface.co/timm/{name} as DIR/{file} "
            "and give --weights DIR, or set pretrained = false in the study to train from scratch."
        ) from error


@cache
def backbone_width(name: str, stride: int) -> int:
    """The length of a backbone's feature vector."""
    with torch.device("meta"):
        return cast(int, make_backbone(name, None, stride).num_features)
