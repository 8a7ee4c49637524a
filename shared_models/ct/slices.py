"""The sheet's `slices` column: which slices show a lesion that has no mask."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shared_models.ct.choice import fold
from shared_models.ct.geometry import nearest
from shared_models.ct.placing import missing_slice
from shared_models.ct.scan import Scan
from shared_models.errors import InputError

HOW_TO_WRITE = (
    "Write slice numbers, with 1 nearest the head, as in `41 to 45`; "
    "or positions, as in `-120.5 to -110 mm`"
)
MAX_MISS_SLICES = 0.51
_NUMBER = r"[1-9]\d{0,8}"
_POSITION = r"[-+]?\d{1,6}(?:\.\d+)?"
_ENDING = re.compile(r"(.*?) ?(mm|from (?:the )?(?:head|feet))?")
_DASHES = str.maketrans("\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}", "---")


@dataclass(frozen=True)
class SliceRanges:
    """A parsed cell."""

    ranges: tuple[tuple[float, float], ...]
    """Inclusive, each with its smaller end first."""
    in_mm: bool
    from_feet: bool


def parse_slices(cell: str, source: object) -> SliceRanges:
    """Read numbers and ranges, parted by commas, semicolons or spaces."""
    text = fold(cell).translate(_DASHES)
    body, ending = _ENDING.fullmatch(text).groups("")  # type: ignore[union-attr]
    in_mm = ending == "mm"
    # Among positions a dash is a sign, and a comma may be a decimal one.
    value, dash, comma = (_POSITION, "to", "; ?") if in_mm else (_NUMBER, "(?:to|-)", "[,; ] ?")
    item = f"({value})(?: ?{dash} ?({value}))?"
    if not re.fullmatch(f"{item}(?:{comma}{item})*", body):
        cause = f"`slices` is {cell!r}, which is no list of slices"
        if re.search(r"\d[-/.:]\d+[-/.:]\d|\d[- ][a-z]{3}|[a-z]{3}[- ]\d|^0\d-", body):
            cause += " (a spreadsheet turns 3-5 into a date)"
        raise InputError(source, cause, HOW_TO_WRITE)
    ends = [(float(first), float(last or first)) for first, last in re.findall(item, body)]
    return SliceRanges(tuple((min(e), max(e)) for e in ends), in_mm, ending.endswith("feet"))


def slice_runs(cell: str, scan: Scan) -> list[range]:
    """The scan's slices in each of the cell's ranges."""
    parsed = parse_slices(cell, scan.source)
    ends = np.array(parsed.ranges)
    indices = _at(ends, scan) if parsed.in_mm else _counted(ends, scan, parsed.from_feet)
    return [range(first, last + 1) for first, last in indices]


def _at(ends_mm: NDArray[np.float64], scan: Scan) -> NDArray[np.intp]:
    levels_mm = _levels_mm(scan)
    indices = nearest(levels_mm, ends_mm)
    missed = np.abs(levels_mm[indices] - ends_mm) > MAX_MISS_SLICES * scan.thickness_mm[indices]
    for end_mm in ends_mm[missed]:
        if not levels_mm[0] < end_mm < levels_mm[-1]:
            extent = f"from {levels_mm[0]:g} to {levels_mm[-1]:g} mm"
            raise InputError(
                scan.source, f"`slices` names {end_mm:g} mm, but it runs {extent}", HOW_TO_WRITE
            )
        if scan.gaps[below := int(np.searchsorted(levels_mm, end_mm)) - 1]:
            raise missing_slice(scan, below)
    return indices


def _counted(ends: NDArray[np.float64], scan: Scan, from_feet: bool) -> NDArray[np.intp]:
    count, last = scan.shape[0], int(ends.max())
    if last > count:
        cause = f"`slices` names slice {last}, but it has only {count} slices"
        raise InputError(scan.source, cause, HOW_TO_WRITE)
    if (scan.gaps if from_feet else scan.gaps[::-1])[: last - 1].any():
        raise InputError(
            scan.source,
            "a slice is missing inside the lesion or before it, so `slices` can't be counted",
            "Export the whole series again, or give positions, as in `-120.5 to -110 mm`",
        )
    return (ends - 1 if from_feet else count - ends[:, ::-1]).astype(np.intp)


def _levels_mm(scan: Scan) -> NDArray[np.float64]:
    """The head-to-foot coordinate of each slice's centre."""
    rise = np.array([scan.y_direction[2], scan.x_direction[2]]) * scan.pixel_mm
    return scan.positions_mm[:, 2] + rise @ (np.array(scan.shape[1:]) - 1) / 2
