"""Size limits, well above real scans, and the refusal of files that can't be read."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from shared_models.errors import InputError

MB = 1 << 20
MAX_SIDE = 4096
MAX_SLICES = 10_000
MAX_VOXELS = 1 << 31
MAX_FILE_BYTES = 4096 * MB
MAX_FILES = 100_000

EXPORT_AGAIN = "Export or copy it again"


def check_bytes(path: Path, size: int, limit: int, what: str = "it") -> None:
    """Refuse `what`, which takes `size` bytes, if that is over `limit`."""
    if size > limit:
        raise InputError(
            path, f"{what} is over the limit of {limit // MB} MB", "Check that it is the right file"
        )


def check_file(path: Path, limit: int = MAX_FILE_BYTES) -> int:
    """The size in bytes of `path`, which must be a plain file: reading a pipe might never end."""
    if not path.is_file():
        cause = "it is not a file" if path.exists() else "there is no such file or folder"
        raise InputError(path, cause, "Check the path")
    size = path.stat().st_size
    check_bytes(path, size, limit)
    return size


def check_shape(path: Path, shape: Sequence[int]) -> None:
    """Refuse a (slices, rows, columns) that is empty or too large, before any of it is decoded."""
    size = " x ".join(map(str, shape))
    if min(shape) < 1:
        raise InputError(path, f"its size is given as {size}", EXPORT_AGAIN)
    if shape[0] > MAX_SLICES or max(shape[1:]) > MAX_SIDE or math.prod(shape) > MAX_VOXELS:
        raise InputError(
            path,
            f"at {size} voxels it is over the limit of {MAX_SLICES:,} slices, "
            f"{MAX_SIDE:,} pixels a side and {MAX_VOXELS:,} voxels",
            "Export the chest alone, at the scanner's own resolution",
        )


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Turn whatever a parser raises on a damaged file into a refusal that names the file."""
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(path, "you may not read it", "Check its permissions") from error
    except Exception as error:
        detail = (str(error).strip().splitlines() or [type(error).__name__])[-1].strip()[:160]
        raise InputError(
            path, f"it can't be read as {kind}, so is truncated or damaged ({detail})", EXPORT_AGAIN
        ) from error
