"""The student's loss on unlabelled scans (KDBBN's Figure 8)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from shared_models.training.batches import Batch, Example
from shared_models.training.network import Network, Objective
from shared_models.training.runtime import send


def distillation_objective(
    student: Network, teacher_logits: Mapping[Path, Tensor], temperature: float
) -> Objective:
    """KL divergence from the teacher's softened labels, which are keyed by each example's file."""

    def draw(lesions: Sequence[Example]) -> Batch:
        labels = torch.stack([teacher_logits[lesion.file] for lesion in lesions])
        return replace(student.batch(lesions), targets=send(labels, student.device))

    def losses(batch: Batch) -> Tensor:
        divergence = functional.kl_div(
            (student(batch).float() / temperature).log_softmax(1),
            (batch.targets / temperature).log_softmax(1),
            reduction="none",
            log_target=True,
        )
        # The square keeps the gradient's size independent of the temperature.
        return divergence.sum(1) * temperature**2

    return Objective(draw, losses)
