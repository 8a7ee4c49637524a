"""What a row of the benchmark is."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from statistics import median
from types import ModuleType


class UnavailableError(Exception):
    """A row can't be measured on this machine. The message says what to install or set."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """What every row is given."""

    rows: frozenset[str]
    """The names that were selected, for rows that share a measurement."""
    work: Path
    """An empty folder, shared by the rows."""
    data: Path | None
    """The public test data."""
    flare_python: Path

    def data_path(self, name: str) -> Path:
        """A file or folder of the public test data."""
        if self.data is None or not (self.data / name).exists():
            raise UnavailableError(f"it needs the public test data's {name}: give --data")
        return self.data / name


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """What the same work cost on each side. Less is better."""

    ours: float
    theirs: float
    unit: str
    extrapolated: bool = False
    """Whether either cost was scaled up from part of the work."""
    note: str = ""
    peaks_mb: Mapping[str, Mapping[str, list[int]]] = field(default_factory=dict)
    """By system and then by party, the peak resident memory of each of its programs."""

    @property
    def ratio(self) -> float:
        """The peer's cost over ours."""
        return self.theirs / self.ours


@dataclass(frozen=True)
class Row:
    """One line of the table."""

    measure: Callable[[Options], Comparison]
    peer: str
    target: float | None = None
    """The least ratio that we aim for."""


def import_peer(module: str, *, install: str) -> ModuleType:
    """A module of a peer, which `pip install` gets under the name `install`."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UnavailableError(f"pip install {install}") from error


def median_seconds(*works: Callable[[], object], repeats: int) -> list[float]:
    """Each work's time. They take turns, so that a busy moment slows them alike."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(repeats):
        for work, taken in zip(works, times, strict=True):
            started = time.perf_counter()
            work()
            taken.append(time.perf_counter() - started)
    return [median(taken) for taken in times]
