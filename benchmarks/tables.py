"""The benchmark's results as Markdown."""

from collections.abc import Mapping, Sequence

from benchmarks.row import Comparison, UnavailableError
from benchmarks.rows import ROWS

COLUMNS = ("row", "peer", "LungFed", "the peer", "ratio", "target", "note")


def tables(outcomes: Mapping[str, Comparison | Exception]) -> str:
    """The rows, and then the peak memory of those that ran federations."""
    text = _table(COLUMNS, [_line(name, found) for name, found in outcomes.items()])
    peaks = {
        system: parties
        for found in outcomes.values()
        if isinstance(found, Comparison)
        for system, parties in found.peaks_mb.items()
    }
    if not peaks:
        return text
    lines = [
        [system, *(" + ".join(f"{mb:,}" for mb in programs) for programs in parties.values())]
        for system, parties in peaks.items()
    ]
    return f"{text}\n\n{_table(['peak MB of each process', *next(iter(peaks.values()))], lines)}"


def _line(name: str, found: Comparison | Exception) -> list[str]:
    row = ROWS[name]
    target = f"{row.target:g}x" if row.target else ""
    if not isinstance(found, Comparison):
        why = f"not measured: {found}" if isinstance(found, UnavailableError) else "failed"
        return [name, row.peer, "", "", "", target, why]
    costs = [f"{_figure(cost)} {found.unit}" for cost in (found.ours, found.theirs)]
    missed = " missed" if row.target and found.ratio < row.target else ""
    note = "; ".join(filter(None, ["extrapolated" * found.extrapolated, found.note]))
    return [name, row.peer, *costs, f"{_figure(found.ratio)}x", target + missed, note]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *lines, strict=True)]
    return "\n".join(
        f"| {' | '.join(map(str.ljust, line, widths))} |"
        for line in (header, ["-" * width for width in widths], *lines)
    )
