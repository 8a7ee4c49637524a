"""A cohort's scores under one or more models, as counts to be summed and as a table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from shared_models.bundle.lesions import targets_of
from shared_models.bundle.workbench import Frozen, Workbench
from shared_models.evaluation.calibration import Calibration
from shared_models.evaluation.counts import COARSE_EDGES, Counts, histogram, score_counts
from shared_models.evaluation.metrics import Scores, summarise
from shared_models.evaluation.results import SYNTHETIC_NOTICE
from shared_models.preprocess.cache import Cohort, PreparedCase
from shared_models.privacy.counts import patient_shares
from shared_models.storage import write_csv
from shared_models.study.plan import Job
from shared_models.study.schema import Study
from shared_models.study.splits import derive_seed

Cell = TypeVar("Cell")
Row = dict[str, float | str | None]
Probabilities = dict[str, dict[str, float | None]]


@dataclass(frozen=True, eq=False)
class Scored:
    """A model's logits, (cases, groups), for the cases that `job` can read."""

    study: Study
    name: str
    job: Job
    cases: Sequence[PreparedCase]
    logits: NDArray[np.float64]
    calibration: Calibration

    def __post_init__(self) -> None:
        if not np.isfinite(self.logits).all():
            raise FloatingPointError(f"{self.name} gave a score that is not finite")

    @classmethod
    def by(
        cls,
        bench: Workbench,
        job: Job,
        cases: Sequence[PreparedCase],
        weights: Frozen,
        calibration: Calibration,
        name: str | None = None,
    ) -> Self:
        """Score `cases`. `weights` are those of `job` and of its frozen jobs."""
        logits = bench.logits(job, cases, weights[job.name], weights)
        return cls(bench.study, name or job.name, job, cases, logits, calibration)

    @property
    def groups(self) -> list[str]:
        """The names of the columns."""
        return list(self.study.groups(self.job.kind.model))

    @property
    def log_probabilities(self) -> NDArray[np.float64]:
        """Calibrated."""
        return self.calibration.apply(self.logits)

    def counts(self, cohort_of: Callable[[PreparedCase], Cohort]) -> dict[str, Counts]:
        """Of the labelled cases.

        A lesion that is alone in its bin shows its patient's draws. They follow from the digest of
        its whole cohort, which never leaves, since from the id alone they would give it away.
        """
        rows = [row for row, case in enumerate(self.cases) if case.label is not None]
        cases, scores = [self.cases[row] for row in rows], self.log_probabilities[rows]
        return score_counts(
            scores,
            targets_of(cases, self.study, self.job),
            self.calibration.assign(scores),
            [
                derive_seed(self.study, "bootstrap", cohort_of(c).digest, c.patient_id)
                for c in cases
            ],
        )

    def coarse_histogram(self) -> NDArray[np.float64]:
        """For differential privacy: each patient has a weight of 1 in each curve."""
        targets = targets_of(self.cases, self.study, self.job)
        shares = patient_shares([case.patient_id for case in self.cases])
        return histogram(self.log_probabilities, targets, shares, COARSE_EDGES)

    def probabilities(self) -> dict[str, dict[str, float]]:
        """For each column `MODEL_GROUP`, the probability of each case id."""
        case_ids = [case.case_id for case in self.cases]
        return {
            f"{self.name}_{group}": dict(zip(case_ids, column, strict=True))
            for group, column in zip(
                self.groups, np.exp(self.log_probabilities).T.tolist(), strict=True
            )
        }

    def assigned(self) -> dict[str, str]:
        """Each case id's group."""
        groups, chosen = self.groups, self.calibration.assign(self.log_probabilities)
        return {case.case_id: groups[i] for case, i in zip(self.cases, chosen, strict=True)}


def summed_scores(
    scored: Sequence[Scored], cohort_of: Callable[[PreparedCase], Cohort]
) -> dict[str, Scores]:
    """By name, the metrics of all that were scored under that name, in however many folds."""
    totals: dict[str, dict[str, Counts]] = {}
    for one in scored:
        before = totals.get(one.name, {})
        totals[one.name] = {k: n + before.get(k, 0) for k, n in one.counts(cohort_of).items()}
    groups = {one.name: one.groups for one in scored}
    return {name: summarise(groups[name], **counts) for name, counts in totals.items()}


def probability_rows(case_ids: Sequence[str], scored: Sequence[Scored]) -> Probabilities:
    """By case id and column. None where a model can't read the case."""
    return _by_case(case_ids, {k: v for one in scored for k, v in one.probabilities().items()})


def assigned_rows(
    case_ids: Sequence[str], scored: Sequence[Scored]
) -> dict[str, dict[str, str | None]]:
    """By case id and model."""
    return _by_case(case_ids, {one.name: one.assigned() for one in scored})


def _by_case(
    case_ids: Sequence[str], columns: Mapping[str, Mapping[str, Cell]]
) -> dict[str, dict[str, Cell | None]]:
    return {key: {name: column.get(key) for name, column in columns.items()} for key in case_ids}


def prediction_rows(
    probabilities: Probabilities, assigned: Mapping[str, Mapping[str, str | None]]
) -> dict[str, Row]:
    """Each case's probabilities, and then each model's `assigned_MODEL`."""
    return {
        case_id: {**row, **{f"assigned_{name}": group for name, group in assigned[case_id].items()}}
        for case_id, row in probabilities.items()
    }


def write_predictions(path: Path, rows: Mapping[str, Mapping[str, object]], study: Study) -> None:
    """Write `prediction_rows` as CSV."""
    note = {"note": SYNTHETIC_NOTICE} if study.synthetic else {}
    header = ["case_id", *next(iter(rows.values()), {}), *note]
    write_csv(path, header, ([key, *row.values(), *note.values()] for key, row in rows.items()))
