"""Finding the scans in a folder of public, unlabelled data."""

import os
from collections import Counter
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from shared_models.ct.case import Case, numbered_id
from shared_models.ct.dicom_survey import survey
from shared_models.ct.folders import files_under, split_name
from shared_models.ct.limits import reading
from shared_models.errors import InputError

MAX_POOL_FILES = 2_000_000


@dataclass
class _Found:
    patient_id: str
    files: set[Path] = field(default_factory=set)


def find_scans(folder: Path, *, accounted_for: Set[Path] = frozenset()) -> tuple[Case, ...]:
    """A case for each axial CT series, volume and picture, in the order of their paths.

    Only headers are read here: a damaged scan is refused when it is opened. What lies under
    the absolute folders `accounted_for` is passed over, and the rest may then hold no scan.
    """
    folder = folder.absolute()
    series: dict[str, _Found] = {}
    loose, damaged, dicom_folders = [], [], set()
    paths = sorted(files_under(folder, MAX_POOL_FILES), key=lambda path: path.parent.parts)
    # A folder at a time, so that a large pool's headers are never all in memory.
    for parent, group in groupby(paths, key=lambda path: path.parent):
        if not accounted_for.isdisjoint((parent, *parent.parents)):
            continue
        files = list(group)
        loose += [path for path in files if split_name(path)[1] != "DICOM"]
        here = survey(files)
        if not here.series:
            damaged += [Path(error.source) for _, error in here.damaged[:1]]
        for uid, one in here.series.items():
            file, patient_id = one.frames[0].file, parent.name
            with suppress(InputError), reading(file.path, "DICOM"):
                patient_id = file.patient_id or patient_id
            found = series.setdefault(uid, _Found(patient_id))
            found.files.add(file.path if len({f.file for f in one.frames}) == 1 else parent)
            dicom_folders.add(parent)
    scans: list[tuple[Path, str, str | None]] = [
        (Path(os.path.commonpath(list(found.files))), found.patient_id, uid or None)
        for uid, found in series.items()
    ]
    scans += [(path, path.parent.name, None) for path in damaged]
    for path in loose:
        name, kind = split_name(path)
        is_thumbnail = kind == "picture" and not dicom_folders.isdisjoint(path.parents)
        if not is_thumbnail:
            scans.append((path, name, None))
    if not scans and not accounted_for:
        raise InputError(
            folder, "it holds no axial CT series, volume or picture", "Unzip the scans into it"
        )
    seen: Counter[str] = Counter()
    cases = []
    for image, patient_id, series_uid in sorted(scans, key=lambda scan: scan[0]):
        seen[patient_id] += 1
        case_id = numbered_id(patient_id, seen[patient_id])
        cases.append(Case(case_id=case_id, patient_id=patient_id, image=image, series=series_uid))
    return tuple(cases)
