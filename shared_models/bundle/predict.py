"""Scoring a cases sheet with a saved model."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from shared_models.bundle.model import SavedModel
from shared_models.bundle.networks import usable
from shared_models.bundle.scoring import Scored, probability_rows, write_predictions
from shared_models.bundle.workbench import Workbench
from shared_models.ct.sheet import read_sheet
from shared_models.evaluation.metrics import summarise
from shared_models.evaluation.report import write_results
from shared_models.evaluation.results import Results
from shared_models.preprocess.batch import prepare_cases
from shared_models.study.schema import Study
from shared_models.terminal import OnProgress, silent
from shared_models.training.runtime import Runtime

PREDICTIONS_FILE = "predictions.csv"


@dataclass(frozen=True)
class Predictions:
    """What a model says of a sheet."""

    study: Study
    probabilities: dict[str, dict[str, float | None]]
    """By case id and `MODEL_GROUP`. None where I-VISTA has no mask to read."""
    results: Results | None
    """If any row has a label."""

    def write(self, folder: Path) -> None:
        """`predictions.csv` and, given labels, `metrics.json` and `report.html`."""
        write_predictions(folder / PREDICTIONS_FILE, self.probabilities, self.study)
        if self.results:
            write_results(self.results, folder)


def predict(
    model: SavedModel,
    sheet: Path,
    *,
    runtime: Runtime,
    unet: Path | None = None,
    on_progress: OnProgress = silent,
) -> Predictions:
    """Score every row that isn't excluded, or refuse the sheet and name each bad row."""
    study = model.study
    rows = read_sheet(sheet, study.labels, need_labels=False)
    bench = Workbench(study, runtime)
    scored = []
    with tempfile.TemporaryDirectory(prefix="lungfed-") as cache:
        cohort = prepare_cases(rows, study, Path(cache), unet=unet, on_progress=on_progress)
        cohort.require_complete()
        for name in study.models:
            job = bench.jobs[name]
            cases = usable(cohort.cases, job)
            logits = bench.logits(job, cases, model.weights[job.kind], model.weights)
            scored.append(Scored(study, job, cases, logits))
    results = None
    if any(case.label for case in cohort.cases):
        models = {
            name: summarise(list(study.groups(name)), **one.counts(cohort))
            for name, one in zip(study.models, scored, strict=True)
        }
        results = Results.of(study, scored_on=f"the labelled rows of {sheet.name}", models=models)
    case_ids = [case.case_id for case in cohort.cases]
    return Predictions(study, probability_rows(case_ids, scored), results)
