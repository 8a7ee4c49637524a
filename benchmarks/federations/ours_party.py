"""The `lungfed` command, with `site_work` in place of a site's forward and backward passes."""

from collections.abc import Sequence
from itertools import count
from unittest.mock import patch

import timm
import torch
from torch import nn

from benchmarks.federations.site_work import work
from lungfed.cli import main

_validations = count(1)


class OneKilobyte(nn.Module):
    """With the branch's last layer, 256 float32 values."""

    num_features = 1

    def __init__(self) -> None:
        super().__init__()
        self.values = nn.Parameter(torch.randn(252))

    def reset_classifier(self, classes: int, pooling: str) -> None:
        """It has none."""


@timm.models.register_model
def one_kilobyte(**_: object) -> OneKilobyte:
    """A backbone that a study can name."""
    return OneKilobyte()


def _train(network: nn.Module, *_: object, **__: object) -> None:
    work([parameter.detach() for parameter in network.parameters()])


def _assess(network: nn.Module, examples: Sequence[object], *_: object) -> tuple[float, list[int]]:
    """A loss that keeps falling."""
    return len(examples) / next(_validations), [0] * len(examples)


if __name__ == "__main__":
    with (
        patch("client.tasks.train_round", _train),
        patch("client.tasks.assess", _assess),
        patch("client.site.take_trial_steps"),
    ):
        main()
