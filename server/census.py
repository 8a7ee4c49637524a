"""Reading the census: is the cohort fit to train on, and how are radiomic features scaled?"""

import numpy as np
from numpy.typing import NDArray

from shared_models.errors import LungFedError
from shared_models.evaluation.results import Census
from shared_models.exchange.vector import Values
from shared_models.study.plan import Job, plan
from shared_models.study.schema import Study
from shared_models.study.splits import Split


def read_census(study: Study, totals: Values) -> Census:
    """The federation's counts. Refuses a split that lacks a group, unless noise hides that."""
    if study.is_private:
        totals = {name: counts.clip(min=0) for name, counts in totals.items()}
    census = Census(
        patients=dict(zip(Split, totals["patients"].tolist(), strict=True)),
        lesions={
            model: dict(zip(Split, totals[f"{model}/lesions"].tolist(), strict=True))
            for model in study.models
        },
        excluded=None if study.is_private else totals["excluded"].item(),
    )
    if study.is_private:
        return census
    gaps = {
        f"{job.kind.model} has no {group} lesion among the {splits[0]} patients.": None
        for job in plan(study).values()
        for splits in (job.learns_from, (Split.VALIDATION,), (Split.TEST,))
        for group, count in zip(
            study.groups(job.kind.model), _summed(census, job, splits), strict=True
        )
        if not count
    }
    if gaps:
        fix = (
            "Add patients (I-VISTA counts only those with masks), merge rare classes in `groups`, "
            "or change split.folds, split.validation or ivista.fusion.held_out."
        )
        raise LungFedError("\n".join([*gaps, fix]))
    return census


def group_counts(census: Census, job: Job, splits: tuple[Split, ...]) -> tuple[int, ...]:
    """The federation's lesions of each of `job`'s groups in `splits`; if noised, 1 or more."""
    return tuple(max(count, 1) for count in _summed(census, job, splits))


def _summed(census: Census, job: Job, splits: tuple[Split, ...]) -> list[int]:
    lesions = census.lesions[job.kind.model]
    return [sum(counts) for counts in zip(*(lesions[split] for split in splits), strict=True)]


def standardised(census: Census, totals: Values) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean and standard deviation of the radiomic features of all training lesions."""
    count = sum(census.lesions["ivista"][Split.TRAIN])
    mean = totals["radiomics/sum"] / count
    return mean, np.sqrt(np.maximum(totals["radiomics/squares"] / count - mean**2, 0))
