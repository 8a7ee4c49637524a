"""Scoring a sheet or a scan with a saved model, and explaining each case."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from shared_models.bundle.model import SavedModel
from shared_models.bundle.scoring import (
    Probabilities,
    assigned_rows,
    prediction_rows,
    probability_rows,
    summed_scores,
    write_predictions,
)
from shared_models.bundle.workbench import Workbench
from shared_models.ct.selection import Selection
from shared_models.ct.sheet import Sheet
from shared_models.errors import InputError
from shared_models.evaluation.report import RESULT_FILES, write_results
from shared_models.evaluation.results import REPORT_FILE, Results
from shared_models.explain.evidence import Evidence, image_features, radiomics
from shared_models.explain.findings import CASES_FOLDER, INDEX_PAGE, Findings
from shared_models.explain.index import write_pages
from shared_models.explain.unlike import unlike_spacing, unlike_training
from shared_models.preprocess.batch import prepare_cases
from shared_models.preprocess.cache import Cohort
from shared_models.storage import check_unused
from shared_models.study.schema import Study
from shared_models.terminal import OnProgress, silent
from shared_models.training.runtime import Runtime

PREDICTIONS_FILE = "predictions.csv"


@dataclass(frozen=True)
class Predictions:
    """What a model says of a sheet or a scan."""

    study: Study
    probabilities: Probabilities
    """By case id and `MODEL_GROUP`. None where I-VISTA has no mask to read."""
    assigned: dict[str, dict[str, str | None]]
    """By case id and model: the group whose probability most exceeds its prevalence."""
    flags: dict[str, list[str]]
    """By case id: the ways in which it is unlike the training data."""
    results: Results | None
    """If any row has a label."""
    problems: dict[str, list[str]] = field(default_factory=dict)
    """For each case that lacks a page, a picture or an export, why."""

    def write(self, folder: Path) -> None:
        """`predictions.csv` and, given labels, `metrics.json` and `report.html`."""
        rows = prediction_rows(self.probabilities, self.assigned)
        for case_id, row in rows.items():
            row["flags"] = " ".join(self.flags[case_id])
        write_predictions(folder / PREDICTIONS_FILE, rows, self.study)
        if self.results:
            write_results(self.study, self.results, folder)


def predict(
    model: SavedModel,
    selection: Selection,
    *,
    runtime: Runtime,
    out: Path | None = None,
    pages: bool = True,
    unet: Path | None = None,
    on_progress: OnProgress = silent,
) -> Predictions:
    """Score every row that isn't excluded, or refuse the sheet and name each bad row.

    Given `out`, write the scores there, and only then the `pages` and high-risk areas.
    """
    if out:
        _check_out(out, pages=pages)
    study = model.study
    sheet, bench = selection.read(study.labels), Workbench(study, runtime)
    with tempfile.TemporaryDirectory(prefix="lungfed-") as cache:
        cohort = prepare_cases(sheet, study, Path(cache), unet=unet, on_progress=on_progress)
        if not selection.is_sheet and cohort.refused and (error := cohort.refused[0].error):
            raise error
        cohort.require_complete()
        found = score(model, bench, cohort, selection.source.name)
        if out:
            found.write(out)
        if not (out and pages):
            return found
        findings = explain(model, bench, sheet, cohort, found, on_progress)
        links = [PREDICTIONS_FILE, REPORT_FILE] if found.results else [PREDICTIONS_FILE]
        problems = write_pages(out, study, findings, links=links, on_progress=on_progress)
    return replace(found, problems=problems)


def score(model: SavedModel, bench: Workbench, cohort: Cohort, source: str) -> Predictions:
    """Run each model on the cases that it can read. `source` names them in the report."""
    study, results = model.study, None
    scored = [model.score(bench, name, cohort.cases) for name in study.models]
    if any(case.label for case in cohort.cases):
        models = summed_scores(scored, lambda case: cohort)
        results = Results.of(study, scored_on=f"the labelled rows of {source}", models=models)
    images = image_features(model, bench, cohort.cases)
    flags = {
        case.case_id: [
            *unlike_training(filter(None, [radiomics(model, case), images.get(case.case_id)])),
            *unlike_spacing(case.scanner.spacing, model.provenance.spacings),
        ]
        for case in cohort.cases
    }
    case_ids = list(flags)
    rows = probability_rows(case_ids, scored), assigned_rows(case_ids, scored)
    return Predictions(study, *rows, flags, results)


def explain(
    model: SavedModel,
    bench: Workbench,
    sheet: Sheet,
    cohort: Cohort,
    found: Predictions,
    on_progress: OnProgress = silent,
) -> list[Findings]:
    """Each case's findings. Its activations are stored beside its cached inputs."""
    evidence, rows = Evidence(model, bench), {case.case_id: case for case in sheet.cases}
    explained = []
    for number, case in enumerate(cohort.cases, start=1):
        findings = Findings(
            number=number,
            case=rows[case.case_id],
            probabilities=_by_model(model.study, found.probabilities[case.case_id]),
            assigned=found.assigned[case.case_id],
            flags=found.flags[case.case_id],
            radiomics=radiomics(model, case),
        )
        if "ivista" in findings.probabilities:
            findings = replace(findings, patch_shares=evidence.patch_shares(case))
        if groups := findings.probabilities.get("kdbbn"):
            file = case.file.with_suffix(".activations")
            evidence.activations(case, len(groups) - 1).write(file)
            findings = replace(findings, activations=file)
        explained.append(findings)
        on_progress("Explaining cases", number, len(cohort.cases))
    return explained


def _by_model(study: Study, row: Mapping[str, float | None]) -> dict[str, dict[str, float]]:
    models = {
        name: {g: p for g in study.groups(name) if (p := row[f"{name}_{g}"]) is not None}
        for name in study.models
    }
    return {name: groups for name, groups in models.items() if groups}


def _check_out(out: Path, *, pages: bool) -> None:
    names = (PREDICTIONS_FILE, *RESULT_FILES, *(INDEX_PAGE, CASES_FOLDER) * pages)
    check_unused(out, names)
    if out.exists() and not out.is_dir():
        raise InputError(out, "it is not a folder", "Give another --out")
