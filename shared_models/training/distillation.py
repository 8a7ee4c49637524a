"""The student's loss on unlabelled scans (KDBBN's Figure 8)."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from shared_models.training.batches import Example
from shared_models.training.network import Network, Objective


def distillation_objective(
    student: Network, teacher_logits: Mapping[Path, Tensor], temperature: float
) -> Objective:
    """KL divergence from the teacher's softened labels, which are keyed by each example's file."""

    def losses(lesions: Sequence[Example]) -> Tensor:
        logits = student(student.batch(lesions)).float()
        labels = torch.stack([teacher_logits[lesion.file] for lesion in lesions]).to(logits.device)
        divergence = functional.kl_div(
            (logits / temperature).log_softmax(1),
            (labels / temperature).log_softmax(1),
            reduction="none",
            log_target=True,
        )
        # The square keeps the gradient's size independent of the temperature.
        return divergence.sum(1) * temperature**2

    return losses
