"""A hash-chained log of all that a site approved, was asked, refused and sent. No patient data."""

import hashlib
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from client.folder import AUDIT_FILE, AUDIT_HEAD_FILE
from shared_models.errors import InputError
from shared_models.storage import read_json, write_json

AUDIT_FORMAT = 1
Event = Literal["approval", "withdrawal", "request", "refusal", "reply"]


class Entry(BaseModel):
    """One line."""

    format: Literal[1] = 1
    time: datetime
    event: Event
    kind: str
    size: int
    """In bytes."""
    digest: str
    """SHA-256 of those bytes."""
    previous: str
    """SHA-256 of the line before."""

    def __str__(self) -> str:
        moment = f"{self.time:%Y-%m-%d %H:%M:%S}"
        return f"{moment}  {self.event:<10} {self.size:>11,} B  {self.digest[:12]}  {self.kind}"


class Head(BaseModel):
    """Where the log ends, so that lines cut from its end are missed."""

    size: int = 0
    digest: str = ""


def record(folder: Path, event: Event, kind: str, *content: bytes) -> None:
    """Add a line, and have it on disk before what it tells of takes effect."""
    folder.mkdir(parents=True, exist_ok=True)
    with _lock(folder), (folder / AUDIT_FILE).open("a+b") as log:
        head = _head(folder)
        # A crash may have left a whole line past the head, or part of one.
        log.seek(head.size)
        *whole, torn = log.read().split(b"\n")
        if torn:
            log.truncate(log.tell() - len(torn))
        entry = Entry(
            time=datetime.now(UTC),
            event=event,
            kind=kind,
            size=sum(map(len, content)),
            digest=_digest(*content),
            previous=_digest(whole[-1]) if whole else head.digest,
        )
        line = entry.model_dump_json().encode()
        log.write(line + b"\n")
        log.flush()
        os.fsync(log.fileno())
        head = Head(size=log.seek(0, os.SEEK_END), digest=_digest(line))
        write_json(folder / AUDIT_HEAD_FILE, head.model_dump(), version=AUDIT_FORMAT)


def read_verified(folder: Path) -> Iterator[tuple[Entry, str]]:
    """Each entry and its own digest. Raises at the first sign of a change."""
    path, fix = folder / AUDIT_FILE, "Compare it with a backup, and tell your privacy officer"
    with _lock(folder):
        head, content = _head(folder), path.read_bytes() if path.exists() else b""
    previous, seen = "", {""}
    for number, line in enumerate(content.split(b"\n")[:-1], start=1):
        try:
            entry = Entry.model_validate_json(line)
        except ValidationError:
            raise InputError(path, f"line {number} is damaged", fix) from None
        if entry.previous != previous:
            raise InputError(path, f"the chain is broken before line {number}", fix)
        seen.add(previous := _digest(line))
        yield entry, previous
    if head.digest not in seen or (not head.digest and len(seen) > 2):
        raise InputError(path, "its end has been changed or removed", fix)


def _head(folder: Path) -> Head:
    path = folder / AUDIT_HEAD_FILE
    return Head.model_validate(read_json(path, version=AUDIT_FORMAT) if path.exists() else {})


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / f".{AUDIT_FILE}.lock", mode=0o600)


def _digest(*content: bytes) -> str:
    digest = hashlib.sha256()
    for part in content:
        digest.update(part)
    return digest.hexdigest()
