"""The coordinator's unlabelled public scans."""

from dataclasses import replace
from pathlib import Path

from shared_models.ct.discover import find_scans
from shared_models.ct.sheet import Sheet, read_sheet
from shared_models.preprocess.batch import prepare_cases
from shared_models.preprocess.cache import Cohort
from shared_models.study.schema import Study
from shared_models.terminal import OnProgress, Say

SHEET_NAME = "cases.csv"


def prepare_pool(
    source: Path,
    study: Study,
    cache: Path,
    *,
    unet: Path | None,
    link_key: bytes | None = None,
    on_progress: OnProgress,
    say: Say,
) -> Cohort:
    """From a folder of scans, or from a sheet, which can give masks. Labels are dropped.

    Scans that can't be read are reported and skipped.
    """
    if (source / SHEET_NAME).is_file():
        source /= SHEET_NAME
    if source.is_file():
        sheet = read_sheet(source, study.labels, need_labels=False)
        sheet = replace(sheet, cases=tuple(replace(case, label=None) for case in sheet.cases))
    else:
        sheet = Sheet(cases=find_scans(source), refused=())
    pool = prepare_cases(
        sheet,
        study,
        cache,
        public=True,
        unet=unet,
        link_key=link_key,
        on_progress=lambda name, done, total: on_progress(f"{name} (public)", done, total),
    )
    for refusal in pool.refused:
        say(f"Skipped the public scan {refusal}")
    return pool
