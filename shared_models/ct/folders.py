"""Finding the files under a folder, and telling their formats apart."""

import os
from pathlib import Path
from typing import Literal

from shared_models.ct.limits import MAX_FILES
from shared_models.errors import InputError

Format = Literal["NIfTI", "NRRD", "picture", "DICOM"]
SUFFIXES: dict[str, Format] = {
    ".nii": "NIfTI",
    ".nii.gz": "NIfTI",
    ".nrrd": "NRRD",
    ".png": "picture",
    ".jpg": "picture",
    ".jpeg": "picture",
}


def split_name(path: Path) -> tuple[str, Format]:
    """A file's name without its suffix, and its format. DICOM files may have any name."""
    for suffix, kind in SUFFIXES.items():
        if path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)], kind
    return path.stem, "DICOM"


def files_under(folder: Path, limit: int = MAX_FILES) -> list[Path]:
    """The plain files at any depth, sorted. Links are followed, to each folder once."""
    files: list[Path] = []
    pending, seen = [folder], set()
    while pending:
        here = pending.pop()
        if (real := here.resolve()) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(here) as entries:
                for entry in entries:
                    # macOS leaves a "._" file of attributes beside each file that it copies.
                    if entry.is_file() and not entry.name.startswith("._"):
                        files.append(here / entry.name)
                    elif entry.is_dir():
                        pending.append(here / entry.name)
                    if len(files) + len(pending) + len(seen) > limit:
                        cause = f"it holds more than the limit of {limit:,} files"
                        raise InputError(folder, cause, "Give a folder further down")
        except OSError as error:
            raise InputError(
                here, f"it can't be listed ({error.strerror})", "Check the path and its permissions"
            ) from error
    return sorted(files, key=str)
