"""Paths as a cases sheet gives them, which may have been typed on Windows."""

import os
from pathlib import Path, PureWindowsPath

from shared_models.ct.choice import fold


def resolve(cell: str, folder: Path) -> Path:
    """The absolute path that `cell` means in a sheet kept in `folder`. It may not exist."""
    cell = cell.strip('"')  # Explorer's "Copy as path" adds them
    if os.path.exists(path := folder / cell):  # noqa: PTH110  (Path.exists raises on long names)
        return Path(os.path.abspath(path))  # noqa: PTH100  (a link's own name tells its format)
    windows = PureWindowsPath(cell)
    if windows.drive:
        # A cohort that was copied from Windows: the path passes through the sheet's own folder.
        names = [fold(part) for part in windows.parts]
        if names.count(fold(folder.name)) != 1:
            return Path(cell) if Path(cell).is_absolute() else path
        path = folder.joinpath(*windows.parts[names.index(fold(folder.name)) + 1 :])
    else:
        path = folder / windows.as_posix()
    return _in_any_case(Path(os.path.abspath(path)))  # noqa: PTH100


def _in_any_case(path: Path) -> Path:
    """Windows and macOS ignore letter case, so take the one entry that differs only in that."""
    found = Path(path.anchor)
    try:
        for part in path.parts[1:]:
            if not (found / part).exists():
                (part,) = (e.name for e in found.iterdir() if fold(e.name) == fold(part))
            found /= part
    except (OSError, ValueError):
        return path
    return found
