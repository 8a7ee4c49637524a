"""Which of a cohort's lesions a job reads."""

from collections.abc import Mapping, Sequence

from shared_models.bundle.networks import as_examples, usable
from shared_models.preprocess.cache import PreparedCase
from shared_models.study.plan import Job
from shared_models.study.schema import Study
from shared_models.study.splits import Split, split_of

Splits = Mapping[Split, Sequence[PreparedCase]]


def split_cases(study: Study, cases: Sequence[PreparedCase], fold: int) -> Splits:
    """Sorted, so that the order of the sheet's rows changes nothing."""
    splits: dict[Split, list[PreparedCase]] = {split: [] for split in Split}
    for case in sorted(cases, key=lambda case: case.case_id):
        splits[split_of(study, case.patient_id, fold)].append(case)
    return splits


def cases_for(job: Job, splits: Splits, *wanted: Split) -> list[PreparedCase]:
    """Those of the `wanted` splits that `job` can read."""
    return usable([case for split in wanted for case in splits[split]], job)


def targets_of(cases: Sequence[PreparedCase], study: Study, job: Job) -> list[int]:
    """The index of each case's group."""
    return [example.target for example in as_examples(cases, study, job)]
