"""What commands show while they work, and how they end on a refusal."""

import errno
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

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
from shared_models.storage import unwritable

DISK_ERRORS = {
    errno.ENOSPC,
    errno.EIO,
    errno.EDQUOT,
    errno.EFBIG,
    errno.EROFS,
    errno.EACCES,
    errno.ENOTDIR,
}

# Called with a piece of work's name, the steps done and the steps in all.
OnProgress = Callable[[str, int, int], None]
Say = Callable[[str], None]

# Without markup, brackets in users' ids and paths are printed as they are.
console = Console(markup=False, highlight=False, emoji=False)


def say(line: str) -> None:
    """Print a line above any progress bars. It is not wrapped, so that paths can be copied."""
    console.print(line, soft_wrap=True)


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
    """End with status 2 and one message, on a `LungFedError` or a full disk. Also a decorator."""
    try:
        yield
    except LungFedError as error:
        print(error, file=sys.stderr)
        raise SystemExit(2) from None
    except OSError as error:
        if error.errno not in DISK_ERRORS:
            raise
        print(unwritable(Path(error.filename or "The disk"), error), file=sys.stderr)
        raise SystemExit(2) from None
