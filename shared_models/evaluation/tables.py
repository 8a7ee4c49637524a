"""The headline table, for the report and for the terminal."""

from pathlib import Path

from rich import box
from rich.table import Table

from shared_models.evaluation.results import REPORT_FILE, Results
from shared_models.terminal import console, say

TITLES = {
    "ivista": "I-VISTA",
    "ivista_teacher": "I-VISTA, teacher M2",
    "swin": "Swin branch",
    "cae": "CAE-Transformer branch",
    "radiomics": "Radiomics branch",
    "kdbbn": "KDBBN",
    "kdbbn_teacher": "KDBBN, teacher M2",
}
HEADER = ("Model", "Lesions", "AUC", "95% interval", "Accuracy", "Balanced accuracy")


def figure(value: float | None) -> str:
    """A metric as text."""
    return "undefined" if value is None else f"{value:.3f}"


def headline_rows(results: Results) -> list[tuple[str, ...]]:
    """A row under `HEADER` for each model."""
    return [
        (
            title,
            str(scores.lesions),
            figure(scores.auc),
            " to ".join(map(figure, scores.auc_interval or [None])),
            figure(scores.accuracy),
            figure(scores.balanced_accuracy),
        )
        for name, title in TITLES.items()
        if (scores := results.models.get(name))
    ]


def show_results(results: Results, folder: Path) -> None:
    """Print the closing table, and where the report in `folder` is."""
    table = Table(*HEADER, title=f"{results.study}: {results.scored_on}", box=box.SIMPLE_HEAD)
    table.pad_edge, table.show_edge, table.collapse_padding = False, False, True
    for column in table.columns[:-1]:
        column.no_wrap = True
    for row in headline_rows(results):
        table.add_row(*row)
    console.print(table)
    say(" ".join(results.notices))
    say(f"Report: {(folder / REPORT_FILE).resolve().as_uri()}")
