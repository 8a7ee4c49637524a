"""The headline table, for the report and for the terminal."""

from rich.table import Table

from shared_models.evaluation.results import Results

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


def terminal_table(results: Results) -> Table:
    """The closing table."""
    title = f"{results.study}: {results.scored_on}"
    table = Table(*HEADER, title=title, caption=" ".join(results.notices))
    for column in table.columns[:-1]:
        column.no_wrap = True
    for row in headline_rows(results):
        table.add_row(*row)
    return table
