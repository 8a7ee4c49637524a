"""A CSV or XLSX file as rows of text under a header."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from shared_models.ct.choice import fold
from shared_models.ct.limits import MB, check_bytes, check_file, reading
from shared_models.errors import InputError

MAX_SHEET_BYTES = 32 * MB
MAX_UNPACKED_BYTES = 128 * MB
MAX_ROWS = 100_000
MAX_CELLS = 20_000_000
EXCEL_ROWS = 1 << 20
HEADER_WITHIN_ROWS = 50
DELIMITERS = ",;\t|"

_Lines = Iterator[tuple[int, list[str]]]

# openpyxl warns of the styles and drop-down lists that it would lose if it saved the file.
warnings.filterwarnings("ignore", module="openpyxl")


@dataclass(frozen=True)
class Row:
    """A row below the header that isn't empty."""

    number: int
    """As a spreadsheet shows it."""
    cells: dict[str, str]
    """The known columns that the header has."""
    overflows: bool
    """Whether it has more cells than the header, as an unquoted comma causes."""


def read_table(path: Path, required: Sequence[str], known: Collection[str]) -> list[Row]:
    """The rows under the first line that names the `required` columns."""
    with reading(path, "CSV or XLSX"):
        check_file(path, MAX_SHEET_BYTES)
        content = path.read_bytes()
        if content.startswith(b"\xd0\xcf\x11\xe0"):
            cause = "it is an old .xls workbook, or has a password"
            raise InputError(path, cause, "Save it as .xlsx or CSV UTF-8, without a password")
        is_workbook = content.startswith(b"PK\x03\x04")
        tables, closest = [], list(required)
        for lines in _worksheets(path, content) if is_workbook else _splittings(path, content):
            for _, cells in islice(lines, HEADER_WITHIN_ROWS):
                header = [_column_name(cell, known) for cell in cells]
                missing = [name for name in required if name not in header]
                closest = min(closest, missing, key=len)
                if not missing:
                    tables.append(_rows(path, header, lines, ragged=is_workbook))
                    break
            if tables and not is_workbook:
                break
    if not tables:
        cause = f"its header has no column {', '.join(f'`{name}`' for name in closest)}"
        raise InputError(path, cause, f"Name the columns {', '.join(required)}")
    if len(filled := [rows for rows in tables if rows]) > 1:
        raise InputError(path, "several of its worksheets list cases", "Put them all in one")
    if not filled:
        raise InputError(path, "it has no rows under its header", "Add a row for each lesion")
    return filled[0]


def _column_name(cell: str, known: Collection[str]) -> str | None:
    letters = re.sub(r"[\W_]", "", fold(cell))
    return next((name for name in known if name.replace("_", "") == letters), None)


def _rows(path: Path, header: list[str | None], lines: _Lines, *, ragged: bool) -> list[Row]:
    columns = {name: at for at, name in enumerate(header) if name}
    if twice := [name for name in columns if header.count(name) > 1]:
        raise InputError(path, f"it has two columns named `{twice[0]}`", "Rename or remove one")
    rows: list[Row] = []
    for number, line in lines:
        cells = {name: line[at] if at < len(line) else "" for name, at in columns.items()}
        repeats_header = all(_column_name(cell, [name]) for name, cell in cells.items())
        if any(cells.values()) and not repeats_header:
            rows.append(Row(number, cells, not ragged and any(line[len(header) :])))
        if len(rows) > MAX_ROWS:
            raise _too_long(path)
    return rows


def _splittings(path: Path, content: bytes) -> Iterator[_Lines]:
    """The text split by each delimiter in turn: the right one is that which yields the header."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(path, "it is not UTF-8 text", "Save it as CSV UTF-8 or XLSX") from error
    for delimiter in DELIMITERS:
        yield _filled(path, _split(path, text, delimiter))


def _split(path: Path, text: str, delimiter: str) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    start = 1
    for line in reader:
        # A quote that is never closed makes one cell of the rows that follow.
        swallowed = reader.line_num > start and any(
            part.count(delimiter) >= max(len(line) - 1, 2)
            for cell in line
            for part in cell.splitlines()[1:]
        )
        if swallowed:
            cause = f"a quotation mark on line {start} takes in the lines after it"
            raise InputError(path, cause, "Remove or close it, or save the sheet as XLSX")
        start = reader.line_num + 1
        yield line


def _worksheets(path: Path, content: bytes) -> Iterator[_Lines]:
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        size = sum(member.file_size for member in archive.infolist())
    check_bytes(path, size, MAX_UNPACKED_BYTES, "its unpacked size")
    for sheet in openpyxl.load_workbook(io.BytesIO(content), True, data_only=True).worksheets:
        if sheet.sheet_state == "visible":
            sheet.reset_dimensions()  # some programs state a size that leaves rows out
            rows = sheet.iter_rows(max_row=EXCEL_ROWS)
            yield _filled(path, ([_shown(cell) for cell in row] for row in rows))


def _shown(cell: Any) -> str:
    """A cell as the spreadsheet shows it, so that 7 in the format 000 is 007."""
    value = cell.value
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if abs(value) >= 1e15 or value != int(value):
        return repr(float(value))
    return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)


def _filled(path: Path, lines: Iterable[list[str]]) -> _Lines:
    cells = 0
    for number, line in enumerate(lines, start=1):
        if (cells := cells + len(line) + 1) > MAX_CELLS:
            raise _too_long(path)
        if any(line) and any(cleaned := [_clean(cell) for cell in line]):
            yield number, cleaned


def _clean(cell: str) -> str:
    """Without the spaces and invisible marks that pasting brings along."""
    if not cell.isascii():
        cell = "".join(c for c in cell if unicodedata.category(c) != "Cf")
    return cell.strip()


def _too_long(path: Path) -> InputError:
    cause = f"it is over the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells"
    return InputError(path, cause, "Keep only the cohort's rows and columns")
