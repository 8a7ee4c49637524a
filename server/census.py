"""Reading the census: is the cohort fit to train on?"""

from shared_models.errors import LungFedError
from shared_models.evaluation.census import Census
from shared_models.exchange.vector import Values
from shared_models.study.plan import Job, plan
from shared_models.study.schema import Study
from shared_models.study.splits import Split


def read_census(study: Study, totals: Values, fold: int) -> Census:
    """The federation's counts. Refuses a split that lacks a group, unless noise hides that."""
    census = Census.of(study, totals)
    if study.is_private:
        return census
    where = f" of fold {fold + 1}" * study.split.cross_validate
    gaps = {
        f"{model} has no {group} lesion among the {splits[0]} patients{where}.": None
        for job in plan(study).values()
        for model in [job.kind.model]
        for splits in (job.learns_from, (Split.VALIDATION,), (Split.TEST,))
        for group, count in zip(study.groups(model), census.by_group(model, splits), strict=True)
        if not count
    }
    if gaps:
        fix = (
            "Add patients (I-VISTA counts only those with masks), merge rare classes in `groups`, "
            "or change split.folds, split.validation or ivista.fusion.held_out."
        )
        raise LungFedError("\n".join([*gaps, fix]))
    return census


def group_counts(census: Census, job: Job) -> tuple[int, ...]:
    """The federation's training lesions in each of `job`'s groups; if noised, 1 or more."""
    return tuple(max(count, 1) for count in census.by_group(job.kind.model, job.learns_from))
