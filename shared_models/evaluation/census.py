"""A cohort's counts: the federation's, or one site's own."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel

from shared_models.preprocess.scanner import MAKERS, SPACINGS
from shared_models.study.networks import Model
from shared_models.study.schema import Study
from shared_models.study.splits import Split


class Census(BaseModel):
    """The cohort, as one fold divides it."""

    patients: dict[Split, int]
    lesions: dict[Model, dict[Split, list[int]]]
    """For each model and split, the count in each of the model's groups."""
    excluded: int | None = None
    """Rows that the sheets exclude. This and what follows are not released under privacy."""
    spacings: dict[str, int] = {}
    makers: dict[str, int] = {}
    """Both count every lesion that was prepared."""

    @classmethod
    def of(cls, study: Study, totals: Mapping[str, Any]) -> Self:
        """From a census's fields. Noise may have taken a count below zero."""
        counts = {name: total.clip(min=0).tolist() for name, total in totals.items()}
        return cls(
            patients=dict(zip(Split, counts["patients"], strict=True)),
            lesions={
                model: dict(zip(Split, counts[f"{model}/lesions"], strict=True))
                for model in study.models
            },
            excluded=counts.get("excluded"),
            spacings=dict(zip(SPACINGS, counts.get("spacings", ()), strict=False)),
            makers=dict(zip(MAKERS, counts.get("makers", ()), strict=False)),
        )

    def by_group(self, model: Model, splits: Sequence[Split]) -> list[int]:
        """The lesions of each of `model`'s groups in `splits`."""
        lesions = self.lesions[model]
        return [sum(counts) for counts in zip(*(lesions[split] for split in splits), strict=True)]
