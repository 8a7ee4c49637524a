"""A prepared cohort: the cached model inputs of a sheet's cases, and what became of the rest."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from shared_models.errors import InputError, LungFedError
from shared_models.preprocess.cache_files import FORMAT, read_entry
from shared_models.preprocess.scanner import UNKNOWN_SCANNER, Scanner
from shared_models.storage import read_json, write_json
from shared_models.study.schema import Study

INDEX_NAME = "cohort.json"
INDEX_FORMAT = 1
PREPARE = "Run `flwr client prepare` with this study"
MEND_OR_EXCLUDE = "Mend each one, or give a reason in the sheet's `exclude` column"


@dataclass(frozen=True, kw_only=True)
class PreparedCase:
    """A lesion whose model inputs are cached."""

    case_id: str
    patient_id: str
    label: str | None
    file: Path
    """A safetensors file of `model_inputs`' arrays."""
    inputs: frozenset[str]
    """The names of those arrays."""
    fingerprint: str
    """The same for every copy of the case's scan."""
    inputs_digest: str = ""
    """Of the arrays' names, shapes and values."""
    patient_token: str | None = None
    """Stands for the DICOM PatientID, if the cohort was prepared with a link key."""
    uncropped_slices: int = 0
    """Slices that at least one crop extractor left whole."""
    scanner: Scanner = UNKNOWN_SCANNER
    held_back: bool = False
    """In a simulation's pool, though it is one of the cohort's."""


@dataclass(frozen=True, kw_only=True)
class RefusedCase:
    """A row that is neither prepared nor excluded."""

    case_id: str
    error: InputError | None = None
    """Known only to the run that refused it: its text holds paths, so it is never cached."""

    def __str__(self) -> str:
        return f"{self.case_id}: {self.error or 'prepare the cohort again to see why'}"


@dataclass(frozen=True, kw_only=True)
class Cohort:
    """Every row of a sheet is one of `cases`, one of `refused`, or counted in `excluded`."""

    cases: tuple[PreparedCase, ...]
    refused: tuple[RefusedCase, ...] = ()
    excluded: int = 0
    link_id: str | None = None
    """Tells which link key made the cases' patient tokens."""
    reused: int = field(default=0, compare=False)
    """How many of `cases` were in the cache already."""

    @property
    def listed(self) -> int:
        """Rows in the sheet: the top of the flow diagram."""
        return len(self.cases) + len(self.refused) + self.excluded

    @property
    def patients(self) -> int:
        """Patients with a prepared case."""
        return len({case.patient_id for case in self.cases})

    @cached_property
    def digest(self) -> str:
        """Of all that training reads, whatever the order of the rows and wherever files lie."""
        rows = (json.dumps([c.case_id, c.patient_id, c.label, c.inputs_digest]) for c in self.cases)
        return hashlib.sha256("\n".join(sorted(rows)).encode()).hexdigest()

    def require_complete(self) -> None:
        """Refuse to go on while any case would be left out unnoticed."""
        if self.refused:
            heading = f"Refused: {len(self.refused)} of {self.listed} cases."
            raise LungFedError("\n".join([heading, *map(str, self.refused), f"{MEND_OR_EXCLUDE}."]))


def read_case(
    file: Path, *, case_id: str, patient_id: str, label: str | None
) -> PreparedCase | None:
    """The row's case as cached in `file`; None if that is absent or damaged."""
    entry = read_entry(file)
    if entry is None:
        return None
    return PreparedCase(
        case_id=case_id,
        patient_id=patient_id,
        label=label,
        file=file,
        inputs=frozenset(entry.inputs),
        fingerprint=entry.fingerprint,
        inputs_digest=entry.inputs_digest,
        patient_token=entry.patient_token,
        uncropped_slices=entry.uncropped_slices,
        scanner=entry.scanner,
    )


def mark_unfinished(folder: Path) -> None:
    """Keep training off the folder, and forget its rows, until `write_index` is called."""
    write_json(folder / INDEX_NAME, {"finished": False}, version=INDEX_FORMAT)


def write_index(folder: Path, cohort: Cohort, study: Study) -> None:
    """Record a finished cohort for `open_cohort`."""
    index = {
        "finished": True,
        "preprocessing": [FORMAT, study.preprocessing_digest],
        "labels": study.labels,
        "cases": [[c.case_id, c.patient_id, c.label, c.file.name] for c in cohort.cases],
        "refused": [refusal.case_id for refusal in cohort.refused],
        "excluded": cohort.excluded,
        "link_id": cohort.link_id,
    }
    write_json(folder / INDEX_NAME, index, version=INDEX_FORMAT)


def open_cohort(folder: Path, study: Study) -> Cohort:
    """The cohort that was prepared in `folder`, provided that it suits `study`."""
    folder = folder.resolve()
    if not (folder / INDEX_NAME).exists():
        raise InputError(folder, "no cohort has been prepared there", PREPARE)
    index = read_json(folder / INDEX_NAME, version=INDEX_FORMAT)
    if not index.get("finished"):
        raise InputError(folder, "its preparation was interrupted, or is still running", PREPARE)
    if index["preprocessing"] != [FORMAT, study.preprocessing_digest]:
        raise InputError(folder, "it was prepared with other preprocessing or models", PREPARE)
    if index["labels"] != study.labels:
        raise InputError(folder, "it was prepared with other classes", PREPARE)
    cases = []
    for case_id, patient_id, label, name in index["cases"]:
        case = read_case(folder / name, case_id=case_id, patient_id=patient_id, label=label)
        if case is None:
            raise InputError(folder, f"the file of case {case_id} is missing or damaged", PREPARE)
        cases.append(case)
    return Cohort(
        cases=tuple(cases),
        refused=tuple(RefusedCase(case_id=case_id) for case_id in index["refused"]),
        excluded=index["excluded"],
        link_id=index["link_id"],
        reused=len(cases),
    )
