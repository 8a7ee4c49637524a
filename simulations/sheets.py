"""Writing a simulated site's own cases sheet."""

from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path

from openpyxl import Workbook

from shared_models.ct.case import Case


def write_sheet(path: Path, cases: Iterable[Case]) -> Path:
    """As XLSX, whose cells can be marked as text: no id turns into a formula, or gains a quote."""
    columns = [field.name for field in fields(Case)]
    book = Workbook()
    sheet = book.worksheets[0]
    sheet.append(columns)
    for row, case in enumerate(cases, start=2):
        for column, name in enumerate(columns, start=1):
            if (value := getattr(case, name)) is not None:
                sheet.cell(row, column, str(value)).data_type = "s"
    path.parent.mkdir(parents=True, exist_ok=True)
    book.save(path)
    return path
