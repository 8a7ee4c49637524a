"""Writing `metrics.json`, `report.html`, and the report's figures and tables as files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shared_models.evaluation import cohort, figures, tables
from shared_models.evaluation.methods import methods_paragraph
from shared_models.evaluation.results import METRICS_FILE, METRICS_FORMAT, REPORT_FILE, Results
from shared_models.pages import render
from shared_models.storage import write_atomically, write_csv, write_json
from shared_models.study.schema import Study

FIGURES_FOLDER, TABLES_FOLDER = "figures", "tables"
RESULT_FILES = (METRICS_FILE, REPORT_FILE, FIGURES_FOLDER, TABLES_FOLDER)
"""All that `write_results` writes."""


@dataclass(frozen=True, kw_only=True)
class Mistake:
    """A lesion whose true group got a low probability. Only a site's own report has any."""

    model: str
    case_id: str
    group: str
    assigned: str
    probability: float
    picture: bytes
    """PNG"""


def write_results(
    study: Study, results: Results, folder: Path, mistakes: Sequence[Mistake] = ()
) -> None:
    """`metrics.json` comes last, so that it marks a finished folder."""
    scored = tables.scored(results)
    detailed = [name for name in scored if name in tables.MODELS | tables.BRANCHES]
    drawn = _figures(results, detailed)
    by_model = {name: tables.of_model(name, scores) for name, scores in scored.items()}
    of_cohort = cohort.cohort_tables(results)
    overall = (tables.headline, tables.differences, tables.folds, tables.distillation)
    shown = {table.name: table for table in (make(results) for make in overall)}
    for name, svg in drawn.items():
        write_atomically(folder / FIGURES_FOLDER / f"{name}.svg", svg)
    written = [*shown.values(), *of_cohort, tables.learning(results)]
    for name, scores in scored.items():
        written += [*by_model[name], *tables.curves(name, scores)]
    for table in written:
        if table.rows:
            write_csv(folder / TABLES_FOLDER / f"{table.name}.csv", *table.flat())
    page = render(
        __package__,
        "report.html.jinja",
        r=results,
        titles=tables.TITLES,
        figures=drawn,
        tables=shown,
        by_model={name: by_model[name] for name in detailed},
        cohort=of_cohort,
        fewest_shown=cohort.FEWEST_SHOWN,
        methods=methods_paragraph(study, results) if results.participation else "",
        is_calibrated=not study.is_private,
        mistakes=mistakes,
    )
    write_atomically(folder / REPORT_FILE, page)
    differences = {
        name: {other: estimate.model_dump() for other, estimate in others.items()}
        for name, others in results.differences.items()
    }
    content = {"notices": results.notices, "differences": differences}
    write_json(
        folder / METRICS_FILE, content | results.model_dump(mode="json"), version=METRICS_FORMAT
    )


def _figures(results: Results, detailed: Sequence[str]) -> dict[str, bytes]:
    drawn = {name: figures.curves_figure(results.models[name]) for name in detailed}
    if len(scored := tables.scored(results)) > 1:
        aucs = {tables.TITLES[name]: tables.estimate(one, "auc") for name, one in scored.items()}
        drawn["auc"] = figures.auc_figure(aucs)
    if results.census:
        drawn["flow"] = figures.flow_figure(*cohort.flow(results.census))
    if jobs := {name: job for name, job in results.learning.items() if len(job.history) > 1}:
        drawn["learning"] = figures.learning_figure(jobs)
    return drawn
