"""How KDBBN's two branches are joined, and their loss."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from shared_models.kdbbn.rebalancing import RebalancingUnit, group_weights
from shared_models.study.networks import Extractor, Kdbbn
from shared_models.training.batches import Batch, Example, collate
from shared_models.training.network import Network, Objective
from shared_models.training.runtime import send
from shared_models.training.slices import mean_over_slices

BRANCHES = ("representation", "rebalance")
# For lesions of the representation branch: those of the rebalance branch, their extractors, and
# the weight of their loss.
Partners = Callable[[Sequence[Example]], tuple[Sequence[Example], Tensor, Tensor]]


def image_index(settings: Kdbbn) -> int:
    """The place, among a slice's extracts, of the one that predictions are made from."""
    return get_args(Extractor).index(settings.image)


class Bilateral(Network):
    """alpha f_r and (1 - alpha) f_e, concatenated, into one linear layer."""

    head: nn.Linear
    widths: Sequence[int]

    def __init__(self, settings: Kdbbn) -> None:
        super().__init__()
        self.settings, self.image = settings, image_index(settings)

    @abstractmethod
    def sources(self, lesion: Example) -> tuple[Tensor, Tensor]:
        """What the two branches read: (slices, ...) and (slices, extractors, ...)."""

    @abstractmethod
    def slice_features(self, batch: Batch) -> Tensor:
        """(lesions, slices, both widths), as the last layer reads them."""

    def read(self, example: Example) -> Mapping[str, Tensor]:
        plain, extracts = self.sources(example)
        return dict(zip(BRANCHES, (plain, extracts[:, self.image]), strict=True))

    def slice_logits(self, batch: Batch, alpha: float) -> Tensor:
        """(lesions, slices, groups)"""
        f_r, f_e = self.slice_features(batch).split(list(self.widths), -1)
        logits: Tensor = self.head(torch.cat([alpha * f_r, (1 - alpha) * f_e], -1))
        return logits.float()

    def forward(self, batch: Batch) -> Tensor:
        """Both branches read the same image; a lesion's probability is the mean over its slices."""
        logits = self.slice_logits(batch, self.settings.alpha)
        probabilities = mean_over_slices(logits.softmax(2), batch.present)
        return probabilities.clamp_min(torch.finfo(torch.float32).tiny).log()

    def objective(
        self, examples: Sequence[Example], group_counts: Sequence[int], progress: float = 0.0
    ) -> Objective:
        settings = self.settings
        unit = RebalancingUnit(
            examples, group_counts=group_counts, beta=settings.beta, gamma=settings.gamma
        )
        return self._objective(
            lambda lesions: (*unit.draw(len(lesions)), torch.full((len(lesions),), unit.weight)),
            progress,
        )

    def patient_objective(self, group_counts: Sequence[int], progress: float = 0.0) -> Objective:
        """Both branches see the same lesion, through two extractors; gamma weighs its loss."""
        weights = group_weights(group_counts, self.settings.gamma).float()

        def partners(lesions: Sequence[Example]) -> tuple[Sequence[Example], Tensor, Tensor]:
            extractors = torch.tensor(self.settings.beta).multinomial(len(lesions), True)
            return lesions, extractors, weights[[lesion.target for lesion in lesions]]

        return self._objective(partners, progress)

    def trained_shares(self, group_counts: Sequence[int]) -> list[float]:
        alpha, plain = self.settings.alpha, torch.tensor(super().trained_shares(group_counts))
        mixed = plain * (alpha + (1 - alpha) * group_weights(group_counts, self.settings.gamma))
        return list(mixed.tolist())

    def _objective(self, partners: Partners, progress: float) -> Objective:
        """alpha CE(p, y_r) + (1 - alpha) CE(p, y_e), on one slice of each lesion."""
        fixed = self.settings.alpha_schedule == "fixed"
        alpha = self.settings.alpha if fixed else 1 - progress**2

        def draw(lesions: Sequence[Example]) -> Batch:
            others, extractors, weights = partners(lesions)
            chosen = zip(others, extractors.tolist(), strict=True)

            def read(lesion: Example) -> Mapping[str, Tensor]:
                other, extractor = next(chosen)
                pair = self.sources(lesion)[0], self.sources(other)[1][:, extractor]
                return dict(zip(BRANCHES, map(_one_slice, pair), strict=True))

            batch = self.augmented(collate(lesions, read, self.device))
            extra = {"y_e": torch.tensor([other.target for other in others]), "weights": weights}
            sent = {name: send(values, self.device) for name, values in extra.items()}
            return replace(batch, inputs={**batch.inputs, **sent})

        def losses(batch: Batch) -> Tensor:
            logits = self.slice_logits(batch, alpha)[:, 0]
            loss_r = functional.cross_entropy(logits, batch.targets, reduction="none")
            loss_e = functional.cross_entropy(logits, batch.inputs["y_e"], reduction="none")
            return alpha * loss_r + (1 - alpha) * batch.inputs["weights"] * loss_e

        return Objective(draw, losses)


def _one_slice(slices: Tensor) -> Tensor:
    return slices if len(slices) == 1 else slices[int(torch.randint(len(slices), ()))][None]
