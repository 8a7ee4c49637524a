"""Ending a fold: what is kept of it once its test patients have been scored."""

from collections.abc import Sequence
from typing import Any

from server.public_jobs import pool_for
from server.reading import by_site_name, scores_of
from server.state import Finished, RunState
from shared_models.bundle.model import saved_jobs
from shared_models.evaluation.results import Distilled, Fold
from shared_models.exchange.vector import Values
from shared_models.exchange.weights import Weights
from shared_models.preprocess.cache import PreparedCase
from shared_models.study.plan import plan
from shared_models.study.schema import Study


def end_fold(study: Study, state: RunState, totals: Values, pool: Sequence[PreparedCase]) -> None:
    """Add the test's `totals` to those of earlier folds, and begin the next fold or end the run."""
    record, jobs, totals = state.record, state.record.jobs, by_site_name(study, totals)
    own, planned = scores_of(study, totals), plan(study)
    record.folds.append(
        Fold(
            auc={name: scores.auc for name, scores in own.items()},
            learning={n: jobs[n].learning for n in planned if jobs[n].learning.history},
            distillation={
                job.name: Distilled(
                    teacher_loss=jobs[job.rival].learning.best_loss,
                    student_loss=jobs[job.name].learning.best_loss,
                    student_kept=jobs[job.name].best == jobs[job.starts_from].best,
                    public_scans=len(pool_for(study, planned[job.starts_from], pool, record.fold)),
                )
                for job in planned.values()
                if job.rival and job.starts_from
            },
        )
    )
    if record.fold == 0:
        record.model = Finished(
            weights={name: jobs[name].best for name in saved_jobs(study)},
            calibration={model: record.calibration[model] for model in study.models},
            provenance=record.provenance,
        )
    tally: dict[str, Any] = dict(state.weights[record.tally].arrays) if record.tally else {}
    tally |= {key: tally.get(key, 0) + total for key, total in totals.items()}
    if record.fold + 1 < study.split.runs:
        record.tally = state.hold(Weights(tally))
        state.begin_next_fold(study)
    else:
        record.tally, record.scores = "", scores_of(study, tally) if record.fold else own
