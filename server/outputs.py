"""What a finished run leaves: `model/`, `metrics.json` and `report.html`."""

import math
from collections.abc import Sequence
from pathlib import Path

from server.state import RunState
from shared_models.bundle.model import MODEL_FOLDER, SavedModel, saved_jobs
from shared_models.bundle.networks import usable
from shared_models.evaluation.report import write_results
from shared_models.evaluation.results import Distilled, Period, Results
from shared_models.preprocess.cache import PreparedCase
from shared_models.privacy.accounting import Budget, epsilon_of
from shared_models.study.plan import plan
from shared_models.study.privacy import Privacy
from shared_models.study.schema import Study


def write_outputs(
    study: Study, state: RunState, pool: Sequence[PreparedCase], folder: Path
) -> None:
    """Write a finished run's model and results."""
    weights = {kind: state.result(name) for kind, name in saved_jobs(study).items()}
    SavedModel(study, weights).save(folder / MODEL_FOLDER)
    write_results(results_of(study, state, pool), folder)


def results_of(study: Study, state: RunState, pool: Sequence[PreparedCase]) -> Results:
    """A finished run's results, all from the federation's totals."""
    record, jobs = state.record, state.record.jobs
    distillation = {
        job.name: Distilled(
            teacher_loss=jobs[job.rival].learning.best_loss,
            student_loss=jobs[job.name].learning.best_loss,
            student_kept=jobs[job.name].best == jobs[job.starts_from].best,
            public_scans=len(usable(pool, job)),
        )
        for job in plan(study).values()
        if job.rival and job.starts_from
    }
    return Results.of(
        study,
        scored_on="the test patients",
        models=record.scores,
        participation=record.participation,
        census=record.census,
        learning={name: jobs[name].learning for name in plan(study) if jobs[name].learning.history},
        distillation=distillation,
        traffic=record.traffic,
        privacy=_spent(study, record.participation[1:]) if study.is_private else None,
    )


def _spent(study: Study, amendments: Sequence[Period]) -> Privacy:
    tests = sum(period.after_training for period in amendments)
    epsilon = epsilon_of([Budget.of(study).amended(len(amendments), tests)], study.privacy.delta)
    return study.privacy.model_copy(update={"epsilon": math.ceil(100 * epsilon) / 100})
