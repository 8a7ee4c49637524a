"""Writing every case's files in the worker pool, and the index that leads to them."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from shared_models.explain.case_page import Outcome, render_page, write_cases
from shared_models.explain.findings import CASES_FOLDER, INDEX_PAGE, Findings
from shared_models.preprocess.pool import run_jobs
from shared_models.storage import write_atomically
from shared_models.study.schema import Study
from shared_models.terminal import OnProgress, silent

CRASH = "No page: reading the scan again crashed, hung or ran out of memory."


def write_pages(
    folder: Path,
    study: Study,
    cases: Sequence[Findings],
    *,
    links: Sequence[str] = (),
    workers: int | None = None,
    on_progress: OnProgress = silent,
) -> dict[str, list[str]]:
    """Returns, by case id, whatever couldn't be made. The index also leads to `links`."""
    by_scan: dict[object, list[Findings]] = defaultdict(list)
    for findings in cases:
        by_scan[findings.case.image, findings.case.series].append(findings)
    outcomes: dict[int, Outcome] = {}
    work = partial(write_cases, study, folder.resolve() / CASES_FOLDER)
    on_progress("Drawing pages", 0, len(cases))
    with closing(run_jobs(work, by_scan.values(), workers)) as results:
        for job, made in results:
            for at, findings in enumerate(job):
                outcomes[findings.number] = made[at] if made else Outcome(problems=[CRASH])
            on_progress("Drawing pages", len(outcomes), len(cases))
    rows = [(findings, outcomes[findings.number]) for findings in cases]
    page = render_page("index.html", study, rows=rows, links=links, cases_folder=CASES_FOLDER)
    write_atomically(folder / INDEX_PAGE, page)
    return {found.case.case_id: outcome.problems for found, outcome in rows if outcome.problems}
