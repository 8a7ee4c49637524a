"""The files of a cohort cache: their names and contents, and which of them may be deleted."""

import hashlib
import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from shared_models.errors import InputError
from shared_models.preprocess.scanner import UNKNOWN_SCANNER, Scanner
from shared_models.storage import (
    OWNER_ONLY,
    locked,
    remove_partial_files,
    unwritable,
    write_atomically,
)

# Raise this when the layout changes, and when preprocessing gives other values for the same study.
FORMAT = 3
CASE_NAMES = re.compile(r"case-[0-9a-f]{32}\.(safetensors|jpg)")


@dataclass(frozen=True, kw_only=True)
class Entry:
    """What a case's file says about its arrays."""

    inputs: tuple[str, ...]
    inputs_digest: str
    fingerprint: str
    patient_token: str | None
    uncropped_slices: int
    scanner: Scanner


def case_file(folder: Path, key: str) -> Path:
    """Where the inputs made from the sources with this hexadecimal digest lie."""
    return folder / f"case-{key[:32]}.safetensors"


def picture_file(file: Path) -> Path:
    """Where the picture of the case in `file` lies, if one was drawn."""
    return file.with_suffix(".jpg")


def write_entry(
    file: Path,
    arrays: Mapping[str, np.ndarray],
    *,
    fingerprint: str,
    patient_token: str | None,
    scanner: Scanner = UNKNOWN_SCANNER,
) -> None:
    """Store a case's arrays and their description in one step."""
    # safetensors stores a strided view's memory as it lies, not in the view's order.
    arrays = {name: np.asarray(arrays[name], order="C") for name in sorted(arrays)}
    digest = hashlib.sha256()
    for name, array in arrays.items():
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    uncropped = arrays.get("uncropped")
    entry = Entry(
        inputs=tuple(arrays),
        inputs_digest=digest.hexdigest(),
        fingerprint=fingerprint,
        patient_token=patient_token,
        uncropped_slices=0 if uncropped is None else int(uncropped.any(axis=1).sum()),
        scanner=scanner,
    )
    header = json.dumps({"format": FORMAT, **asdict(entry)})
    write_atomically(file, save(dict(arrays), metadata={"lungfed": header}))


def read_entry(file: Path) -> Entry | None:
    """The description in `file`; None if the file is absent, cut short or of another format."""
    try:
        with safe_open(file, framework="numpy") as opened:
            header = json.loads(opened.metadata()["lungfed"])
        if header.pop("format") != FORMAT:
            return None
        typed = {"inputs": tuple(header["inputs"]), "scanner": Scanner(*header["scanner"])}
        return Entry(**header | typed)
    except (OSError, SafetensorError, ValueError, KeyError, TypeError):
        return None


def sweep(folder: Path, names: re.Pattern[str], *, keep: Collection[str] = ()) -> None:
    """Delete half-written files, and files with these `names` whose stems aren't in `keep`."""
    remove_partial_files(folder)
    for path in folder.iterdir():
        if names.fullmatch(path.name) and path.stem not in keep:
            path.unlink()


@contextmanager
def claim(folder: Path, *, purpose: str) -> Iterator[None]:
    """Make `folder` its owner's alone, and keep other runs out of it.

    A folder that holds files but was never claimed for this purpose is refused untouched.
    """
    marker = folder / f".lungfed-{purpose}"
    try:
        folder.mkdir(OWNER_ONLY, parents=True, exist_ok=True)
        visible = (path for path in folder.iterdir() if not path.name.startswith("."))
        if any(visible) and not marker.exists():
            raise InputError(
                folder, "it holds files that LungFed didn't make", "Choose an empty folder"
            )
        folder.chmod(OWNER_ONLY)
        marker.touch(0o600)
    except OSError as error:
        raise unwritable(folder, error) from error
    with locked(folder, taken="another run is preparing it", fix="Wait for it to end, or stop it"):
        yield
