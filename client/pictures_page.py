"""The local pages on which a cohort is checked by eye: refusals, then outliers, then the rest."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from client import pictures
from client.pictures_outliers import Reviewed
from shared_models.explain.drawing import LUNG_COLOUR, MASK_COLOUR
from shared_models.pages import render
from shared_models.preprocess.cache import MEND_OR_EXCLUDE, PreparedCase, RefusedCase
from shared_models.preprocess.cache_files import picture_file, sweep
from shared_models.storage import write_atomically
from shared_models.study.schema import Study

CASES_PER_PAGE = 100
FIRST_PAGE, LIST_PAGE = "index.html", "all-cases.html"
PAGE_NAMES = re.compile(r"(index|all-cases|page-\d+)\.html")


def clear_pages(folder: Path) -> None:
    """Remove the pages of an earlier run, which may name a patient who has withdrawn."""
    sweep(folder, PAGE_NAMES)


def write_pages(
    folder: Path,
    entries: Sequence[RefusedCase | Reviewed],
    counts: Mapping[str, int],
    study: Study,
) -> Path:
    """Write `entries` in their order, a few to a page, and return the first page."""

    def picture(case: PreparedCase) -> str:
        return Path(os.path.relpath(picture_file(case.file), folder.resolve())).as_posix()

    pages = {
        f"page-{start // CASES_PER_PAGE + 1}.html" if start else FIRST_PAGE: entries[
            start : start + CASES_PER_PAGE
        ]
        for start in range(0, max(len(entries), 1), CASES_PER_PAGE)
    }
    for name in (LIST_PAGE, *reversed(pages)):
        page = render(
            "client",
            "templates/pictures.html",
            name=name,
            pages=pages,
            list_page=LIST_PAGE,
            counts=counts,
            study=study,
            advice=MEND_OR_EXCLUDE,
            is_refused=lambda entry: isinstance(entry, RefusedCase),
            picture=picture,
            size_px=pictures.SIZE_PX,
            mask_colour=MASK_COLOUR,
            lung_colour=LUNG_COLOUR,
        )
        write_atomically(folder / name, page)
    return folder / FIRST_PAGE
