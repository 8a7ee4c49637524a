"""The table with which a command ends."""

from pathlib import Path

from rich import box
from rich.table import Table

from shared_models.evaluation import tables
from shared_models.evaluation.results import REPORT_FILE, Results
from shared_models.terminal import console, say


def show_results(results: Results, folder: Path) -> None:
    """Print each model's AUC and balanced accuracy, and where the report in `folder` is."""
    title = f"{results.study}: {results.scored_on}"
    table = Table("Model", "Lesions", "AUC", "Balanced accuracy", title=title, box=box.SIMPLE_HEAD)
    table.pad_edge, table.show_edge, table.collapse_padding = False, False, True
    for column in table.columns[:-1]:
        column.no_wrap = True
    for name, scores in tables.scored(results).items():
        cells = (scores.lesions, tables.estimate(scores, "auc"), scores.balanced_accuracy)
        table.add_row(tables.TITLES[name], *map(tables.shown, cells))
    console.print(table)
    say(" ".join(results.notices))
    say(f"Report: {(folder / REPORT_FILE).resolve().as_uri()}")
