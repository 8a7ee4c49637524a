"""Reading the census: is the cohort fit to train on, and how are radiomic features scaled?"""

import numpy as np

from shared_models.errors import LungFedError
from shared_models.evaluation.results import Census
from shared_models.exchange.vector import Values
from shared_models.exchange.weights import Weights
from shared_models.study.plan import Job, plan
from shared_models.study.schema import Study
from shared_models.study.splits import Split

# Below this share of its mean, a feature's spread is rounding error, and it counts as constant.
SMALLEST_RELATIVE_SD = 1e-6


def read_census(study: Study, totals: Values) -> Census:
    """The federation's counts. Refuses a split that lacks a group."""
    census = Census(
        patients=dict(zip(Split, totals["patients"].tolist(), strict=True)),
        lesions={
            model: dict(zip(Split, totals[f"{model}/lesions"].tolist(), strict=True))
            for model in study.models
        },
        excluded=totals["excluded"].item(),
    )
    gaps = {
        f"{job.kind.model} has no {group} lesion among the {splits[0]} patients.": None
        for job in plan(study).values()
        for splits in (job.learns_from, (Split.VALIDATION,), (Split.TEST,))
        for group, count in zip(
            study.groups(job.kind.model), group_counts(census, job, splits), strict=True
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
    """The federation's lesions of each of `job`'s groups in `splits`."""
    lesions = census.lesions[job.kind.model]
    return tuple(np.sum([lesions[split] for split in splits], axis=0).tolist())


def standardised(radiomics: Weights, census: Census, totals: Values) -> Weights:
    """The radiomic branch, with the mean and standard deviation of all training lesions."""
    count = sum(census.lesions["ivista"][Split.TRAIN])
    mean = totals["radiomics/sum"] / count
    sd = np.sqrt(np.maximum(totals["radiomics/squares"] / count - mean**2, 0))
    sd[sd <= SMALLEST_RELATIVE_SD * np.abs(mean)] = 1
    scaling = {"mean": mean.astype(np.float32), "sd": sd.astype(np.float32)}
    return Weights({**radiomics.arrays, **scaling})
