"""A cohort's scores under one or more models, as counts to be summed and as a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from shared_models.bundle.networks import as_examples
from shared_models.evaluation.counts import COARSE_EDGES, Counts, histogram, score_counts
from shared_models.evaluation.results import SYNTHETIC_NOTICE
from shared_models.preprocess.cache import Cohort, PreparedCase
from shared_models.privacy.counts import patient_shares
from shared_models.storage import write_csv
from shared_models.study.plan import Job
from shared_models.study.schema import Study
from shared_models.study.splits import derive_seed


@dataclass(frozen=True, eq=False)
class Scored:
    """One job's logits, (cases, groups), for the cases that it can read."""

    study: Study
    job: Job
    cases: Sequence[PreparedCase]
    logits: NDArray[np.float64]

    def __post_init__(self) -> None:
        if not np.isfinite(self.logits).all():
            raise FloatingPointError(f"{self.job.name} gave a score that is not finite")

    def counts(self, cohort: Cohort) -> dict[str, Counts]:
        """Of the labelled cases, which are among `cohort`'s.

        A lesion that is alone in its bin shows its patient's draws. They follow from the digest of
        the whole cohort, which never leaves, since from the id alone they would give it away.
        """
        secret = cohort.digest
        rows = [row for row, case in enumerate(self.cases) if case.label is not None]
        cases = [self.cases[row] for row in rows]
        return score_counts(
            self.logits[rows],
            [example.target for example in as_examples(cases, self.study, self.job)],
            [derive_seed(self.study, "bootstrap", secret, case.patient_id) for case in cases],
        )

    def coarse_histogram(self) -> NDArray[np.float64]:
        """For differential privacy: each patient has a weight of 1 in each curve."""
        targets = [example.target for example in as_examples(self.cases, self.study, self.job)]
        shares = patient_shares([case.patient_id for case in self.cases])
        return histogram(self.logits, targets, shares, COARSE_EDGES)

    def probabilities(self) -> dict[str, dict[str, float]]:
        """For each column `MODEL_GROUP`, the probability of each case id."""
        case_ids = [case.case_id for case in self.cases]
        columns = softmax(self.logits, axis=1).T.tolist()
        return {
            f"{self.job.name}_{group}": dict(zip(case_ids, column, strict=True))
            for group, column in zip(self.study.groups(self.job.kind.model), columns, strict=True)
        }


def probability_rows(
    case_ids: Sequence[str], scored: Sequence[Scored]
) -> dict[str, dict[str, float | None]]:
    """By case id and column. None where a model can't read the case."""
    columns = {name: column for one in scored for name, column in one.probabilities().items()}
    return {
        case_id: {name: column.get(case_id) for name, column in columns.items()}
        for case_id in case_ids
    }


def write_predictions(
    path: Path, rows: Mapping[str, Mapping[str, float | None]], study: Study
) -> None:
    """Write `probability_rows` as CSV."""
    note = {"note": SYNTHETIC_NOTICE} if study.synthetic else {}
    header = ["case_id", *next(iter(rows.values()), {}), *note]
    write_csv(path, header, ([key, *row.values(), *note.values()] for key, row in rows.items()))
