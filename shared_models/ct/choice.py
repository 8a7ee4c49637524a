"""Picking the series or the structure that a row of the sheet names."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shared_models.errors import InputError

MAX_LISTED = 40


@dataclass(frozen=True)
class Option:
    """Something that can be picked."""

    shown: str
    names: tuple[str, ...]
    """What it answers to."""

    @classmethod
    def numbered(cls, number: int, name: str | None) -> "Option":
        """A structure, which has a number and may have a name."""
        return cls(f"{number} {name!r}" if name else str(number), (name or "", str(number)))


def fold(name: str) -> str:
    """`name` without what people vary when they type it: letter case, width and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def choose(
    source: Path, options: Sequence[Option], wanted: str | None, *, plural: str, column: str
) -> int:
    """The index of the one option that `wanted` names, or of the only one if it names none."""
    found = list(range(len(options)))
    if wanted:
        found = [i for i in found if wanted in options[i].names] or [
            i for i in found if fold(wanted) in map(fold, options[i].names)
        ]
    if len(found) == 1:
        return found[0]
    listed = [options[i].shown for i in found] or [option.shown for option in options]
    listing = "; ".join(listed[:MAX_LISTED]) + ("; ..." if len(listed) > MAX_LISTED else "")
    if not wanted:
        cause = f"it holds {len(found)} {plural}: {listing}"
    elif found:
        cause = f"{len(found)} of its {plural} answer to {wanted!r}: {listing}"
    else:
        cause = f"none of its {plural} is {wanted!r}; it holds: {listing}"
    raise InputError(source, cause, f"Name one in the `{column}` column (or with --{column})")
