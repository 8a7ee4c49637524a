"""Writing files so that a crash leaves the old contents or the new, and reading them back."""

import csv
import io
import json
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from shared_models.errors import InputError

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` in one step with a file that only its owner can read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, partial = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".partial")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(handle)
        Path(partial).replace(path)
    finally:
        Path(partial).unlink(missing_ok=True)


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
