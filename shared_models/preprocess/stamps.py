"""Telling whether a file or folder has changed, without reading it."""

import hashlib
import os
from pathlib import Path

from shared_models.ct.folders import files_under
from shared_models.errors import InputError


def stamp(path: Path) -> str:
    """A digest that changes when a file at or under `path` is written, added, moved or removed.

    The time of the last status change is in it, since copying and unzipping can keep the time
    of modification.
    """
    digest = hashlib.sha256(os.fsencode(os.path.realpath(path)))
    try:
        for file in files_under(path) if path.is_dir() else [path]:
            status = file.stat()
            state = f" {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}\n"
            digest.update(os.fsencode(file.relative_to(path)) + state.encode())
    except (OSError, InputError):
        # The reader meets the same fault, and its refusal names the cause.
        digest.update(b"unreadable")
    return digest.hexdigest()
