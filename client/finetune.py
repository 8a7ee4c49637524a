"""`flwr client finetune`: the finished model, adapted to one site's own patients."""

from dataclasses import replace
from pathlib import Path

from client.approval import approved_study
from client.folder import COHORT_FOLDER, RUNS_FOLDER
from client.own_report import worst_cases
from shared_models.bundle.lesions import cases_for, split_cases
from shared_models.bundle.model import MODEL_FOLDER, SavedModel
from shared_models.bundle.scoring import summed_scores
from shared_models.bundle.unaided import Unaided
from shared_models.bundle.workbench import Workbench
from shared_models.errors import InputError
from shared_models.evaluation.calibration import Calibration
from shared_models.evaluation.report import RESULT_FILES, write_results
from shared_models.evaluation.results import Results
from shared_models.preprocess.cache import open_cohort
from shared_models.storage import check_unused
from shared_models.study.plan import undistilled
from shared_models.study.privacy import Privacy
from shared_models.study.splits import Split
from shared_models.training.runtime import Runtime

RATE_SHARE = 0.2
"""Of the learning rate that the federation trained with."""


def fine_tune(folder: Path, out: Path, rounds: int, runtime: Runtime) -> Results:
    """Train KDBBN, and I-VISTA's fusion, on the site's training patients; keep the round that is
    best on its validation patients; and compare before and after on its test patients."""
    check_unused(out, (MODEL_FOLDER, *RESULT_FILES))
    study, _ = approved_study(folder)
    if not (source := folder / RUNS_FOLDER / study.run_id / MODEL_FOLDER).exists():
        raise InputError(
            folder,
            "it has no finished model",
            "Run `flwr client` until the study ends, or `flwr client report` to see why",
        )
    cohort, shared = open_cohort(folder / COHORT_FOLDER, study), SavedModel.load(source)
    cohort.require_complete()
    # Under differential privacy the study had no validation patients, but the same draw gives some.
    splits = split_cases(study.model_copy(update={"privacy": Privacy()}), cohort.cases, 0)
    bench = Workbench(study, runtime)
    for model in study.models:
        if not cases_for(bench.jobs[model], splits, Split.VALIDATION):
            cause = f"none of its validation patients serves {model}, so no round could be chosen"
            raise InputError(folder, cause, "Use the shared model as it is")
    unaided, weights = Unaided(bench, splits), dict(shared.weights)
    for model in study.models:
        training = undistilled(bench.jobs, model).training
        rate = RATE_SHARE * training.learning_rate
        changes = {"rounds": rounds, "epochs": 1, "learning_rate": rate, "keep": "best"}
        job, gentle = bench.jobs[model], training.model_copy(update=changes)
        weights[model], _ = unaided.train(job, weights[model], weights, gentle)
    calibration: dict[str, Calibration] = {
        model: unaided.calibrate(bench.jobs[model], weights)
        if weights[model].digest != shared.weights[model].digest
        else shared.calibration[model]
        for model in study.models
    }
    provenance = shared.provenance.model_copy(update={"fine_tuned": True})
    tuned, scored = SavedModel(study, weights, calibration, provenance), []
    for model in study.models:
        cases = cases_for(bench.jobs[model], splits, Split.TEST)
        before = replace(shared.score(bench, model, cases), name=f"{model}_shared")
        scored += [before, tuned.score(bench, model, cases)]
    models = summed_scores(scored, lambda case: cohort)
    results = Results.of(study, scored_on="this site's test patients", models=models)
    tuned.save(out / MODEL_FOLDER)
    write_results(study, results, out, worst_cases(scored))
    return results
