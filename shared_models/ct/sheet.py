"""The cases sheet: a row for each lesion."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path

from shared_models.ct.case import Case, numbered_id
from shared_models.ct.choice import fold
from shared_models.ct.identity import patient_key
from shared_models.ct.sheet_paths import resolve
from shared_models.ct.slices import parse_slices
from shared_models.ct.table import Row, read_table
from shared_models.errors import InputError

COLUMNS = tuple(field.name for field in fields(Case))
NOT_EXCLUDED = {"no", "n", "false", "0"}
# What a spreadsheet makes of an id: a rounded number, a date, or a formula's error.
MANGLED_ID = re.compile(r"\d([.,]\d+)?e\+\d+|\d{4}-\d\d-\d\d 00:00:00|#(n/a|\w+[!?])", re.I)

_Problem = tuple[str, str]


@dataclass(frozen=True)
class RefusedRow:
    """A row that must be mended or excluded."""

    case_id: str
    error: InputError


@dataclass(frozen=True)
class Sheet:
    """Every row of a sheet, in order: each is in one of the two."""

    cases: tuple[Case, ...]
    """Excluded rows are here too, with `exclude` set; their labels and files are unchecked."""
    refused: tuple[RefusedRow, ...]


def read_sheet(path: Path, labels: Mapping[str, str], *, need_labels: bool = True) -> Sheet:
    """Read a CSV or XLSX sheet. `labels` maps each spelling that it may use to its class."""
    required = ("patient_id", "image", "label") if need_labels else ("patient_id", "image")
    rows = read_table(path, required, COLUMNS)
    classes = {fold(spelling): name for spelling, name in labels.items()}
    folder, nth = path.absolute().parent, Counter[str]()
    sites: dict[str, str] = {}
    entries = []
    for row in rows:
        nth[patient_id := row.cells["patient_id"]] += 1
        case_id = numbered_id(patient_id, nth[patient_id]) if patient_id else f"row {row.number}"
        site = row.cells.get("site", "")
        cells = row.cells | {"site": sites.setdefault(fold(site), site)}
        entries.append((row, _case(cells, case_id, folder, classes)))
    clashes = _clashes(entries)
    cases, refused, taken = [], [], set()
    for row, case in entries:
        source = f"{path}, row {row.number}"
        problems = [*_faults(row, case), *clashes[row.number]]
        if not case.exclude:
            problems += [*_label_faults(row, case, labels, need_labels), *_file_faults(row, case)]
        if problems:
            causes, fixes = zip(*problems, strict=True)
            error = InputError(source, "; ".join(causes), ". ".join(dict.fromkeys(fixes)))
            again = f" (row {row.number})" if case.case_id in taken else ""
            refused.append(RefusedRow(case.case_id + again, error))
        else:
            cases.append(case)
        taken.add(case.case_id)
    return Sheet(tuple(cases), tuple(refused))


def _case(cells: Mapping[str, str], case_id: str, folder: Path, classes: Mapping[str, str]) -> Case:
    exclude = cells.get("exclude", "")
    return Case(
        case_id=cells.get("case_id") or case_id,
        patient_id=cells["patient_id"],
        image=resolve(cells["image"], folder),
        label=classes.get(fold(cells.get("label", ""))),
        mask=resolve(cells["mask"], folder) if cells.get("mask") else None,
        roi=_whole_number(cells.get("roi")),
        series=_whole_number(cells.get("series")),
        slices=_whole_number(cells.get("slices")),
        site=cells.get("site") or None,
        exclude=exclude if exclude and fold(exclude) not in NOT_EXCLUDED else None,
    )


def _whole_number(cell: str | None) -> str | None:
    """pandas writes 2 as 2.0 in a column that has empty cells."""
    return re.sub(r"^(\d+)\.0$", r"\1", cell) if cell else None


def _faults(row: Row, case: Case) -> Iterator[_Problem]:
    if row.overflows:
        yield "it has more cells than the header", "Put quotes around any cell with a comma in it"
    if not case.patient_id:
        yield "`patient_id` is empty", "Give every row its patient's id, without merging cells"
    elif MANGLED_ID.fullmatch(case.patient_id):
        yield (
            f"`patient_id` is {case.patient_id!r}, which a spreadsheet has altered",
            "Format the column as text, and enter the id again",
        )


def _label_faults(
    row: Row, case: Case, labels: Mapping[str, str], needed: bool
) -> Iterator[_Problem]:
    cell = row.cells.get("label")
    if case.label is None and (cell or needed):
        cause = f"the label {cell!r} is unknown" if cell else "`label` is empty"
        yield cause, f"Use one of {', '.join(labels)}, or give a reason under `exclude`"


def _file_faults(row: Row, case: Case) -> Iterator[_Problem]:
    if not row.cells["image"]:
        yield "`image` is empty", "Give the scan's folder or file"
    for column, path in (("image", case.image), ("mask", case.mask)):
        if path and not os.path.exists(path):  # noqa: PTH110  (Path.exists raises on long names)
            cause = f"the {column} '{row.cells[column]}' is not found"
            yield cause, "Give paths from the sheet's own folder"
    if case.slices:
        try:
            parse_slices(case.slices, case.image)
        except InputError as error:
            yield error.cause, error.fix


def _place(case: Case) -> object:
    """What tells a lesion from the others in its scan."""
    if case.mask:
        return case.mask, fold(case.roi or "")
    try:
        return case.slices and parse_slices(case.slices, case.image)
    except InputError:
        return case.slices


def _clashes(entries: Sequence[tuple[Row, Case]]) -> dict[int, list[_Problem]]:
    """For each row's number, what is wrong with it given the other rows."""
    problems = defaultdict(list)
    first_with_id: dict[str, int] = {}
    first_with_lesion: dict[object, int] = {}
    spellings: dict[str, dict[str, int]] = defaultdict(dict)
    for row, case in entries:
        if (first := first_with_id.setdefault(fold(case.case_id), row.number)) != row.number:
            cause = f"row {first} has the case id {case.case_id!r} too"
            problems[row.number].append((cause, "Give each row a `case_id` of its own"))
        if case.exclude or not row.cells["image"]:
            continue
        spellings[patient_key(case.patient_id)].setdefault(case.patient_id, row.number)
        lesion = case.image, fold(case.series or ""), _place(case)
        if (first := first_with_lesion.setdefault(lesion, row.number)) != row.number:
            fix = "Remove one, or tell them apart by `mask`, `roi` or `slices`"
            problems[row.number].append((f"row {first} lists the same scan and lesion", fix))
    # Taken as two patients, one person could be both trained and tested on.
    for row, case in entries:
        others = spellings[patient_key(case.patient_id)].items()
        other = next(((text, at) for text, at in others if text != case.patient_id), None)
        if other and not case.exclude:
            cause = (
                f"the patient id {case.patient_id!r} differs from {other[0]!r} in row {other[1]} "
                "only by letter case, spaces or leading zeros"
            )
            fix = "Spell them alike if they are one patient, and clearly apart if they are two"
            problems[row.number].append((cause, fix))
    return problems
