"""The study's report, on one site's own patients and with its worst cases. It stays at the site."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from client.approval import approved_study
from client.census import take_census
from client.folder import COHORT_FOLDER, RUNS_FOLDER
from client.kept import kept_scores
from shared_models.bundle.lesions import split_cases, targets_of
from shared_models.bundle.model import MODEL_FOLDER
from shared_models.bundle.scoring import (
    Row,
    Scored,
    assigned_rows,
    prediction_rows,
    probability_rows,
    summed_scores,
    write_predictions,
)
from shared_models.evaluation.census import Census
from shared_models.evaluation.report import Mistake, write_results
from shared_models.evaluation.results import Results, tested_patients
from shared_models.kdbbn.bilateral import image_index
from shared_models.preprocess.cache import Cohort, PreparedCase, open_cohort
from shared_models.study.schema import Study
from shared_models.study.splits import Split
from shared_models.training.store import read_input

WORST_SHOWN = 10
PICTURE_PIXELS = 320


def report_on(folder: Path) -> str:
    """Write the report of the site's approved study, and say where it is."""
    study, _ = approved_study(folder)
    run = write_own_report(folder, study, open_cohort(folder / COHORT_FOLDER, study))
    if (run / MODEL_FOLDER).exists():
        return f"This site's own report, and its copy of the model, are in {run}."
    return (
        f"This site's own report is in {run}. The study's model is that of the first fold, which "
        "ended before this site joined: ask the coordinator for it."
    )


def write_own_report(folder: Path, study: Study, cohort: Cohort) -> Path:
    """`report.html`, `metrics.json` and `test_predictions.csv`, beside the site's model."""
    run = folder / RUNS_FOLDER / study.run_id
    folds = kept_scores(run, study, cohort)
    repeats: dict[int, dict[str, Row]] = {}
    for fold, tested in folds.items():
        case_ids = [case.case_id for case in split_cases(study, cohort.cases, fold)[Split.TEST]]
        rows = prediction_rows(probability_rows(case_ids, tested), assigned_rows(case_ids, tested))
        repeats.setdefault(fold // study.split.folds, {}).update(rows)
    for repeat, rows in repeats.items():
        name = f"test_predictions_{repeat + 1}.csv" if repeat else "test_predictions.csv"
        write_predictions(run / name, rows, study)
    scored = [one for tested in folds.values() for one in tested]
    counts = take_census(study, split_cases(study, cohort.cases, 0), cohort.excluded)
    results = Results.of(
        study,
        scored_on=tested_patients(study, "this site's"),
        models=summed_scores(scored, lambda case: cohort),
        census=None if study.is_private else Census.of(study, counts),
    )
    write_results(study, results, run, worst_cases(scored))
    return run


def worst_cases(scored: Sequence[Scored]) -> list[Mistake]:
    """For each whole model, the wrongly assigned lesions whose true group got least probability."""
    wrong: dict[str, dict[str, tuple[float, str, Scored, PreparedCase, int]]] = {}
    for one in (one for one in scored if one.name in one.study.models):
        assigned, targets = one.assigned(), targets_of(one.cases, one.study, one.job)
        for case, target, row in zip(one.cases, targets, one.log_probabilities, strict=True):
            if (called := assigned[case.case_id]) != one.groups[target]:
                found = (float(np.exp(row[target])), called, one, case, target)
                wrong.setdefault(one.name, {}).setdefault(case.case_id, found)
    return [
        Mistake(
            model=one.name,
            case_id=case.case_id,
            group=one.groups[target],
            assigned=called,
            probability=probability,
            picture=_picture(case, one),
        )
        for cases in wrong.values()
        for probability, called, one, case, target in sorted(cases.values(), key=lambda c: c[0])[
            :WORST_SHOWN
        ]
    ]


def _picture(case: PreparedCase, scored: Scored) -> bytes:
    """The middle slice, as the model saw it."""
    if scored.name == "ivista":
        slices = read_input(case.file, "patches")
    else:
        slices = read_input(case.file, "extracts")[:, image_index(scored.study.kdbbn)]
    file, picture = io.BytesIO(), Image.fromarray(slices[len(slices) // 2].numpy())
    picture.resize((PICTURE_PIXELS, PICTURE_PIXELS)).save(file, "PNG")
    return file.getvalue()
