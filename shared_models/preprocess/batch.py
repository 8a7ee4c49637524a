"""From a cases sheet to a cached cohort, doing only what the cache doesn't hold yet."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import cache, partial
from pathlib import Path

from shared_models.ct.case import Case
from shared_models.ct.sheet import Sheet
from shared_models.errors import InputError
from shared_models.preprocess import cache_files
from shared_models.preprocess.cache import (
    Cohort,
    PreparedCase,
    RefusedCase,
    mark_unfinished,
    read_case,
    write_index,
)
from shared_models.preprocess.overlap import link_id
from shared_models.preprocess.pool import run_jobs
from shared_models.preprocess.stamps import stamp
from shared_models.preprocess.unet import read_weights
from shared_models.preprocess.worker import Draw, Job, Settings, cache_scan
from shared_models.study.schema import Study
from shared_models.terminal import OnProgress, silent

MAX_IDS_LISTED = 5
MAX_ALIASES = 3
"""A DICOM PatientID under more of the sheet's ids than this is an anonymiser's, not a person's."""


def prepare_cases(
    sheet: Sheet,
    study: Study,
    folder: Path,
    *,
    public: bool = False,
    unet: Path | None = None,
    workers: int | None = None,
    link_key: bytes | None = None,
    draw: Draw | None = None,
    on_progress: OnProgress = silent,
) -> Cohort:
    """Bring the cache in `folder` into line with `sheet`, and return its cases in sheet order.

    Bad cases are returned in `refused`, not raised: call `require_complete` before training.
    `workers` defaults to one a core; 0 works in this process. With `link_key`, DICOM PatientIDs
    are compared, here and by `overlap.shared_patients`. With `draw`, each case's picture is kept
    beside its file.
    """
    folder = folder.resolve()
    settings = Settings(
        study=study, public=public, unet=unet and unet.resolve(), link_key=link_key, draw=draw
    )
    rows = [case for case in sheet.cases if not case.exclude]
    with cache_files.claim(folder, purpose="cohort"):
        mark_unfinished(folder)
        files = _name_files(rows, settings, folder, on_progress)
        # Before any reading, so that a withdrawal takes effect even if this run is stopped.
        cache_files.sweep(folder, cache_files.CASE_NAMES, keep={file.stem for file in files})
        wanted = dict(zip(files, rows, strict=True))
        missing = {file: case for file, case in wanted.items() if not _is_cached(file, settings)}
        if missing and study.preprocess.lungs == "unet" and study.preprocess.field != "crop":
            # Wrong weights are a fault of the run, and no reason to refuse each case.
            read_weights(settings.unet, study.preprocess.unet_sha256)
        errors = dict(_fill(missing, settings, workers, on_progress))
        cache_files.sweep(
            folder, cache_files.CASE_NAMES, keep={file.stem for file in wanted.keys() - errors}
        )
        cases, refused = _collect(rows, files, errors, public=public)
        cohort = Cohort(
            cases=cases,
            refused=(
                *(RefusedCase(case_id=r.case_id, error=r.error) for r in sheet.refused),
                *refused,
            ),
            excluded=len(sheet.cases) - len(rows),
            link_id=link_id(link_key),
            reused=sum(case.file not in missing for case in cases),
        )
        write_index(folder, cohort, study)
    return cohort


def _name_files(
    rows: Sequence[Case], settings: Settings, folder: Path, on_progress: OnProgress
) -> list[Path]:
    """Name each row's file after all that decides its contents, which ids and labels don't."""
    stamp_once = cache(stamp)
    common = [
        settings.study.preprocessing_digest,
        settings.public,
        link_id(settings.link_key),
    ]
    files = []
    for case in rows:
        sources = [stamp_once(case.image), case.mask and stamp_once(case.mask)]
        key = json.dumps([common, sources, case.series, case.roi, case.slices])
        files.append(cache_files.case_file(folder, hashlib.sha256(key.encode()).hexdigest()))
        on_progress("Looking for changes", len(files), len(rows))
    return files


def _is_cached(file: Path, settings: Settings) -> bool:
    drawn = settings.draw is None or cache_files.picture_file(file).exists()
    return drawn and cache_files.read_entry(file) is not None


def _fill(
    missing: Mapping[Path, Case], settings: Settings, workers: int | None, on_progress: OnProgress
) -> Iterator[tuple[Path, InputError]]:
    """Make the missing files, and yield the refusal of each that can't be made."""
    by_scan: dict[tuple[Path, str | None], Job] = defaultdict(dict)
    for file, case in missing.items():
        by_scan[case.image, case.series][file] = case
    jobs, done = list(by_scan.values()), 0
    while jobs:
        on_progress("Preparing cases", done, len(missing))
        singly: list[Job] = []
        with closing(run_jobs(partial(cache_scan, settings), jobs, workers)) as results:
            for job, refusals in results:
                if refusals is None and len(job) > 1:
                    # One bad mask mustn't cost the scan's other lesions.
                    singly += [{file: case} for file, case in job.items()]
                    continue
                if refusals is None:
                    refusals = {file: _crash(case) for file, case in job.items()}
                yield from refusals.items()
                done += len(job)
                on_progress("Preparing cases", done, len(missing))
        jobs = singly


def _crash(case: Case) -> InputError:
    return InputError(
        case.image,
        f"reading it{' or its mask' if case.mask else ''} crashed, hung or ran out of memory",
        "Export it again, uncompressed, or free some memory",
    )


def _collect(
    rows: Sequence[Case], files: Sequence[Path], errors: Mapping[Path, InputError], *, public: bool
) -> tuple[tuple[PreparedCase, ...], list[RefusedCase]]:
    """Sort the rows into prepared and refused, once every scan's fingerprint is known."""
    cached = [
        read_case(file, case_id=row.case_id, patient_id=row.patient_id, label=row.label)
        for row, file in zip(rows, files, strict=True)
    ]
    patients: dict[str, set[str]] = defaultdict(set)
    aliases: dict[str | None, set[str]] = defaultdict(set)
    for case in filter(None, cached):
        patients[case.fingerprint].add(case.patient_id)
        if case.patient_token and not public:
            aliases[case.patient_token].add(case.patient_id)
    cases, refused = [], []
    for row, file, prepared in zip(rows, files, cached, strict=True):
        if prepared is None:
            vanished = InputError(file, "it was removed during the run", "Run the command again")
            refused.append(RefusedCase(case_id=row.case_id, error=errors.get(file, vanished)))
        elif len(ids := patients[prepared.fingerprint]) > 1:
            refused.append(RefusedCase(case_id=row.case_id, error=_shared_scan(row, sorted(ids))))
        elif 1 < len(ids := aliases[prepared.patient_token]) <= MAX_ALIASES:
            refused.append(RefusedCase(case_id=row.case_id, error=_one_person(row, sorted(ids))))
        else:
            cases.append(prepared)
    return tuple(cases), refused


def _shared_scan(case: Case, patient_ids: Sequence[str]) -> InputError:
    listed = ", ".join(patient_ids[:MAX_IDS_LISTED])
    more = " and others" if len(patient_ids) > MAX_IDS_LISTED else ""
    return InputError(
        case.image,
        f"the same scan is listed under patients {listed}{more}, so it would leak across splits",
        "Give those rows one patient_id, or mend the wrong path",
    )


def _one_person(case: Case, patient_ids: Sequence[str]) -> InputError:
    return InputError(
        case.image,
        f"the scans of patients {', '.join(patient_ids)} have one DICOM PatientID, "
        "so one person would leak across splits",
        "Give those rows one patient_id, or mend the wrong path. "
        "If they are different people, export each under an id of their own",
    )
