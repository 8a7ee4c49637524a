"""One row of a cases sheet."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Case:
    """A lesion and where to find it. Paths are absolute."""

    case_id: str
    patient_id: str
    image: Path
    label: str | None = None
    """One of the study's classes, in the study's spelling."""
    mask: Path | None = None
    roi: str | None = None
    series: str | None = None
    slices: str | None = None
    site: str | None = None
    exclude: str | None = None
    """Why the lesion is left out of the study, if it is."""


def numbered_id(patient_id: str, nth: int) -> str:
    """The id of a patient's `nth` case, from 1, where nobody gave it one."""
    return patient_id if nth == 1 else f"{patient_id}#{nth}"
