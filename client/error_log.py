"""The site's own record of what went wrong. It holds paths and ids, and never leaves."""

import traceback
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from client.folder import ERROR_LOG


def log_error(folder: Path) -> None:
    """Add the exception that is being handled."""
    entry = f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC\n{traceback.format_exc()}\n"
    # A full disk must not let an exception, with its path, escape after all.
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ERROR_LOG).open("a", encoding="utf-8") as log:
            log.write(entry)
