"""What commands show while they work, and how they end on a refusal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
)

from shared_models.errors import LungFedError

# Called with a piece of work's name, the steps done and the steps in all.
OnProgress = Callable[[str, int, int], None]

# Without markup, brackets in users' ids and paths are printed as they are.
console = Console(markup=False, highlight=False, emoji=False)


def silent(name: str, done: int, total: int) -> None:
    """Progress that nobody watches."""


@contextmanager
def progress_bars() -> Iterator[OnProgress]:
    """A bar for each piece of work; in a log file, a line when each ends."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    tasks: dict[str, TaskID] = {}
    with Progress(*columns, console=console, disable=not console.is_terminal) as bars:

        def show(name: str, done: int, total: int) -> None:
            if name not in tasks:
                tasks[name] = bars.add_task(name)
            task = bars.tasks[tasks[name]]
            was_finished = task.finished
            bars.update(task.id, completed=done, total=total)
            if task.finished and not was_finished and not console.is_terminal:
                console.print(f"{name}: {done}/{total} in {task.elapsed:.0f} s")

        yield show


@contextmanager
def refusals() -> Iterator[None]:
    """End with a `LungFedError`'s message and exit status 2. Also a decorator: `@refusals()`."""
    try:
        yield
    except LungFedError as error:
        print(error, file=sys.stderr)
        raise SystemExit(2) from None
