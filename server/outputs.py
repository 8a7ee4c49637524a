"""What a finished run leaves: `model/`, `metrics.json` and `report.html`."""

import math
from collections.abc import Sequence
from pathlib import Path

from server.state import RunState
from shared_models.bundle.model import MODEL_FOLDER, SavedModel
from shared_models.evaluation.report import write_results
from shared_models.evaluation.results import Period, Results, tested_patients
from shared_models.privacy.accounting import Budget, epsilon_of
from shared_models.study.privacy import Privacy
from shared_models.study.schema import Study


def write_outputs(study: Study, state: RunState, results: Results, folder: Path) -> None:
    """Write a finished run's model and results."""
    record = state.record
    assert record.model
    weights = {name: state.weights[digest] for name, digest in record.model.weights.items()}
    model = SavedModel(study, weights, record.model.calibration, record.model.provenance)
    model.save(folder / MODEL_FOLDER, results)
    write_results(study, results, folder)


def results_of(study: Study, state: RunState) -> Results:
    """A finished run's results, all from the federation's totals."""
    record = state.record
    return Results.of(
        study,
        scored_on=tested_patients(study, "the"),
        models=record.scores,
        participation=record.participation,
        census=record.censuses[0],
        learning=record.folds[0].learning,
        distillation=record.folds[0].distillation,
        folds=record.folds,
        credits=record.credits,
        traffic=record.traffic,
        privacy=_spent(study, record.participation[1:]) if study.is_private else None,
    )


def _spent(study: Study, amendments: Sequence[Period]) -> Privacy:
    """At most: as if each amendment had interrupted every fold."""
    tests = sum(period.after_training for period in amendments)
    charges = Budget.of(study).amended(len(amendments), tests)
    epsilon = epsilon_of(study.split.runs * [charges], study.privacy.delta)
    return study.privacy.model_copy(update={"epsilon": math.ceil(100 * epsilon) / 100})
