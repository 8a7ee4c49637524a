"""DP-SGD with one clipped gradient for each patient.

Opacus's hooks would give one for each slice, or for each of Swin's windows, and so let a patient
move the sum by many times the bound.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from shared_models.privacy import randomness
from shared_models.training.batches import Example
from shared_models.training.network import Objective
from shared_models.training.runtime import Runtime

Patient = Sequence[Example]


@dataclass(frozen=True, kw_only=True)
class Private:
    """How a site's round is made private."""

    clip: float
    noise: float
    """In units of `clip`."""
    sample_rate: float
    steps: int
    patients: float
    """The divisor. It must not depend on this site's cohort, except through noised counts."""

    def set_gradients(
        self,
        parameters: Sequence[Tensor],
        examples: Sequence[Example],
        objective: Objective,
        runtime: Runtime,
    ) -> None:
        """One step's gradient. An empty sample gives pure noise, like any other."""
        patients = by_patient(examples)
        drawn = randomness.uniform(len(patients)) < self.sample_rate
        sample = [patient for patient, chosen in zip(patients, drawn, strict=True) if chosen]
        total = clipped_sum(parameters, sample, objective, self.clip, runtime)
        total += torch.from_numpy(
            randomness.gaussian(tuple(total.shape), self.noise * self.clip)
        ).to(total.device)
        total /= self.sample_rate * self.patients
        parts = total.split([parameter.numel() for parameter in parameters])
        for parameter, part in zip(parameters, parts, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(part.view(parameter.shape))


def by_patient(examples: Sequence[Example]) -> list[Patient]:
    """Each patient's lesions."""
    patients: dict[int, list[Example]] = {}
    for example in examples:
        patients.setdefault(example.patient, []).append(example)
    return list(patients.values())


def clipped_sum(
    parameters: Sequence[Tensor],
    patients: Sequence[Patient],
    objective: Objective,
    clip: float,
    runtime: Runtime,
) -> Tensor:
    """The sum, flat, of each patient's gradient cut down to a norm of `clip`."""
    size = sum(parameter.numel() for parameter in parameters)
    total = torch.zeros(size, dtype=torch.float64, device=runtime.device)
    for lesions in patients:
        # From one known stream, a patient's presence would shift everyone else's augmentation.
        with runtime.seeded(secrets.randbits(63)):
            batch = objective.draw(lesions)
            with runtime.autocast():
                loss = objective.losses(batch).mean()
        parts = torch.autograd.grad(loss, list(parameters), materialize_grads=True)
        gradient = torch.cat([part.flatten() for part in parts]).double()
        # A failure would tell the server that such a patient is here.
        gradient = gradient.nan_to_num(0, 0, 0)
        total += gradient * (clip / gradient.norm()).clamp(max=1)
    return total
