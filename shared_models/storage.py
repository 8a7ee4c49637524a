"""Files that a crash leaves either old or new, and folders that one process has to itself."""

import csv
import io
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from shared_models.errors import InputError

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
OWNER_ONLY = 0o700
LOCK_FILE = ".lock"
PARTIAL_SUFFIX = ".partial"
# Ours, and the file that safetensors fills before it renames it to ours.
PARTIAL_PATTERNS = (f".{'[a-z0-9_]' * 8}{PARTIAL_SUFFIX}", f".tmp{'[A-Za-z0-9]' * 6}")


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` in one step with a file that only its owner can read."""
    with replacing(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """`write_atomically`, for a writer that takes the path of the file to fill."""
    path.parent.mkdir(OWNER_ONLY, parents=True, exist_ok=True)
    handle, name = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=PARTIAL_SUFFIX)
    os.close(handle)
    partial = Path(name)
    try:
        yield partial
        partial.chmod(0o600)  # The writer may have put a file of its own there.
        _sync(partial, os.O_RDWR)
        partial.replace(path)
        if os.name == "posix":  # Else a power cut could undo the renaming.
            _sync(path.parent, os.O_RDONLY)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def _sync(path: Path, access: int) -> None:
    handle = os.open(path, access)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def write_json(path: Path, content: Mapping[str, Any], *, version: int) -> None:
    """Store `content` under a format version."""
    write_atomically(path, json.dumps({"format": version, **content}, indent=1, allow_nan=False))


def read_json(path: Path, *, version: int) -> dict[str, Any]:
    """Read what `write_json` stored, refusing any other format version."""
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        found = content.pop("format")
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            path, f"it can't be read ({error})", "Check the path, or restore the file from a copy"
        ) from error
    if found != version:
        raise InputError(
            path, f"it has format {found}, and this LungFed reads {version}", "Upgrade LungFed"
        )
    return content


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table in which text that a spreadsheet would run as a formula stays text."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{c}" if isinstance(c, str) and c.startswith(FORMULA_STARTS) else c for c in row]
        for row in (header, *rows)
    )
    write_atomically(path, text.getvalue())


@contextmanager
def locked(folder: Path, *, taken: str, fix: str, wait_s: float = 0) -> Iterator[None]:
    """Keep other processes out of `folder`. The system frees the lock when its holder dies."""
    with ExitStack() as held:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(folder / LOCK_FILE, timeout=wait_s, mode=0o600))
        except Timeout:
            raise InputError(folder, taken, fix) from None
        except OSError as error:
            raise unwritable(folder, error) from error
        yield


def check_unused(out: Path, names: Iterable[str]) -> None:
    """Refuse a command's --out if writing `names` there would replace anything."""
    for name in names:
        if (out / name).exists():
            raise InputError(out, f"it already holds {name}", "Give another --out")


def remove_partial_files(folder: Path) -> None:
    """Delete what a killed `write_atomically` left. The caller has `folder` to itself."""
    for pattern in PARTIAL_PATTERNS:
        for path in folder.glob(pattern):
            path.unlink()


def unwritable(folder: Path, error: OSError) -> InputError:
    """The refusal for a full disk or a folder that isn't the user's."""
    return InputError(
        folder,
        f"it can't be written ({error.strerror})",
        "Check its path, its owner and the free space, then run the command again",
    )
