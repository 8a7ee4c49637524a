"""`flwr client prepare`: read, check and cache a hospital's cohort, and picture every case."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from client.folder import COHORT_FOLDER, LINK_KEY_FILE, REVIEW_FOLDER, STUDY_FILE, UNET_FILE
from client.pictures import draw_case, read_measures
from client.pictures_outliers import rank
from client.pictures_page import clear_pages, write_pages
from shared_models.ct.sheet import read_sheet
from shared_models.preprocess.batch import prepare_cases
from shared_models.preprocess.cache import Cohort
from shared_models.preprocess.cache_files import claim, picture_file
from shared_models.preprocess.overlap import load_link_key
from shared_models.storage import OWNER_ONLY, unwritable
from shared_models.study.file import make_study, read_study
from shared_models.study.schema import Study
from shared_models.terminal import OnProgress, silent


@dataclass(frozen=True, kw_only=True)
class Prepared:
    """The outcome of a run."""

    cohort: Cohort
    counts: dict[str, int]
    """Under the names that users see, in the order to show them."""
    study_file: Path | None
    """None for the default study."""
    page: Path


def prepare_site(
    sheet_file: Path,
    site: Path,
    *,
    study_file: Path | None = None,
    unet: Path | None = None,
    workers: int | None = None,
    on_progress: OnProgress = silent,
) -> Prepared:
    """Bring the cache and pages in the folder `site` into line with the sheet.

    Without `study_file`, the site's own study is used if it has one, else the default study.
    """
    if study_file is None and (site / STUDY_FILE).exists():
        study_file = site / STUDY_FILE
    study = read_study(study_file) if study_file else make_study({})
    if unet is None and study.preprocess.lungs == "unet" and (site / UNET_FILE).exists():
        unet = site / UNET_FILE
    sheet = read_sheet(sheet_file, study.labels)
    try:
        site.mkdir(OWNER_ONLY, parents=True, exist_ok=True)
    except OSError as error:
        raise unwritable(site, error) from error
    review = site / REVIEW_FOLDER
    with claim(review, purpose="review"):
        clear_pages(review)
        cohort = prepare_cases(
            sheet,
            study,
            site / COHORT_FOLDER,
            unet=unet,
            workers=workers,
            link_key=load_link_key(site / LINK_KEY_FILE),
            draw=partial(draw_case, unet=unet and unet.resolve()),
            on_progress=on_progress,
        )
        measures = [read_measures(picture_file(case.file)) for case in cohort.cases]
        reviewed = rank(cohort.cases, measures, study)
        counts = _count(cohort, study, outliers=sum(bool(entry.reasons) for entry in reviewed))
        page = write_pages(review, [*cohort.refused, *reviewed], counts, study)
    return Prepared(cohort=cohort, counts=counts, study_file=study_file, page=page)


def _count(cohort: Cohort, study: Study, *, outliers: int) -> dict[str, int]:
    labels = Counter(case.label for case in cohort.cases)
    counts = {
        "rows": cohort.listed,
        "excluded": cohort.excluded,
        "refused": len(cohort.refused),
        "prepared": len(cohort.cases),
        "of which reused": cohort.reused,
        "patients": cohort.patients,
        **{f"class {name}": labels[name] for name in study.classes},
        "outliers": outliers,
    }
    if "kdbbn" in study.models:
        counts["slices left uncropped"] = sum(case.uncropped_slices for case in cohort.cases)
    return counts
