"""A site's scores of its own test lesions, fold by fold. They never leave it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shared_models.bundle.scoring import Scored
from shared_models.errors import InputError
from shared_models.evaluation.calibration import Calibration
from shared_models.preprocess.cache import Cohort
from shared_models.storage import read_json, write_json
from shared_models.study.plan import plan
from shared_models.study.schema import Study

SCORES_FORMAT = 1


def keep_scores(run: Path, fold: int, tested: Sequence[Scored]) -> None:
    """Store one fold's scores in the run's folder."""
    models = {
        one.name: {
            "job": one.job.name,
            "calibration": one.calibration.model_dump(),
            "logits": dict(zip((c.case_id for c in one.cases), one.logits.tolist(), strict=True)),
        }
        for one in tested
    }
    write_json(_path(run, fold), {"models": models}, version=SCORES_FORMAT)


def kept_scores(run: Path, study: Study, cohort: Cohort) -> dict[int, list[Scored]]:
    """By fold, of the folds that this site took part in and the cases that it still has."""
    jobs, folds = plan(study), {}
    for fold in (fold for fold in range(study.split.runs) if _path(run, fold).exists()):
        folds[fold] = [
            Scored(
                study,
                name,
                job := jobs[kept["job"]],
                cases := [case for case in cohort.cases if case.case_id in kept["logits"]],
                np.reshape(
                    [kept["logits"][case.case_id] for case in cases],
                    (-1, len(study.groups(job.kind.model))),
                ),
                Calibration.model_validate(kept["calibration"]),
            )
            for name, kept in read_json(_path(run, fold), version=SCORES_FORMAT)["models"].items()
        ]
    if not folds:
        raise InputError(run, "it holds no test scores", "Run `flwr client` until the study ends")
    return folds


def _path(run: Path, fold: int) -> Path:
    return run / "scores" / f"fold-{fold + 1}.json"
