"""The coordinator's unlabelled public scans."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from server.fetch.manifest import INCOMING_FOLDER, Manifest, files_of, manifests_in
from shared_models.ct.case import Case, numbered_id
from shared_models.ct.discover import find_scans
from shared_models.ct.sheet import COLUMNS, Sheet, read_sheet
from shared_models.ct.sheet_paths import resolve
from shared_models.ct.table import read_table
from shared_models.evaluation.credits import Credit
from shared_models.preprocess.batch import prepare_cases
from shared_models.preprocess.cache import Cohort
from shared_models.study.schema import Study
from shared_models.terminal import OnProgress, Say

SHEET_NAME = "cases.csv"


def prepare_pool(
    source: Path,
    study: Study,
    cache: Path,
    *,
    unet: Path | None,
    link_key: bytes | None = None,
    on_progress: OnProgress,
    say: Say,
) -> Cohort:
    """From a sheet, or from a folder of fetched collections and other scans. Labels are dropped.

    Scans that can't be read are reported and skipped. One whose masks can't serves without them.
    """

    def prepare(sheet: Sheet) -> Cohort:
        return prepare_cases(
            sheet,
            study,
            cache,
            public=True,
            unet=unet,
            link_key=link_key,
            on_progress=lambda name, done, total: on_progress(f"{name} (public)", done, total),
        )

    sheet = _unlabelled(source, study) if source.is_file() else _in_folder(source, study)
    pool = _prepare_despite_masks(sheet, prepare, say)
    for refusal in pool.refused:
        say(f"Skipped the public scan {refusal}")
    return pool


def public_credits(source: Path) -> list[Credit]:
    """What is owed for the fetched scans in a folder, or for those beside a sheet that it lists."""
    listed = _images_of(source) if source.is_file() else None
    return [
        credit
        for folder, manifest in manifests_in(source if listed is None else source.parent).items()
        for credit in manifest.credits(
            scan
            for scan in manifest.on_disk(folder)
            if listed is None or _is_among(folder / scan.image.folder, listed)
        )
    ]


def _unlabelled(path: Path, study: Study) -> Sheet:
    sheet = read_sheet(path, study.labels, need_labels=False)
    return replace(sheet, cases=tuple(replace(case, label=None) for case in sheet.cases))


def _in_folder(folder: Path, study: Study) -> Sheet:
    """The user's own scans, from the folder's sheet if it has one, then the fetched ones."""
    manifests = manifests_in(folder.absolute())
    fetched = [case for pair in manifests.items() for case in _fetched_cases(*pair)]
    if (path := folder / SHEET_NAME).is_file():
        own, listed = _unlabelled(path, study), _images_of(path)
        unlisted = (case for case in fetched if not _is_among(case.image, listed))
        return replace(own, cases=(*own.cases, *unlisted))
    found = find_scans(folder, accounted_for=_fetched_folders(manifests))
    uids = {case.series for case in fetched}
    return Sheet(cases=(*(case for case in found if case.series not in uids), *fetched), refused=())


def _fetched_cases(folder: Path, manifest: Manifest) -> Iterator[Case]:
    """A case for each mask, and for each scan that has none."""
    seen: dict[str, int] = {}
    for scan in manifest.on_disk(folder):
        masks: list[Path | None] = [files_of(mask, folder)[0] for mask in scan.masks]
        for mask in masks or [None]:
            seen[scan.patient_id] = nth = seen.get(scan.patient_id, 0) + 1
            yield Case(
                case_id=numbered_id(f"{folder.name}/{scan.patient_id}", nth),
                patient_id=scan.patient_id,
                image=folder / scan.image.folder,
                series=scan.image.uid,
                mask=mask,
                roi=scan.roi if mask else None,
            )


def _fetched_folders(manifests: Mapping[Path, Manifest]) -> set[Path]:
    return {folder / INCOMING_FOLDER for folder in manifests} | {
        folder / series.folder
        for folder, manifest in manifests.items()
        for scan in manifest.scans
        for series in scan.series
    }


def _images_of(sheet: Path) -> set[Path]:
    rows = read_table(sheet, ("image",), COLUMNS)
    return {resolve(row.cells["image"], sheet.absolute().parent).resolve() for row in rows}


def _is_among(image: Path, listed: Collection[Path]) -> bool:
    """A sheet may name a fetched scan by its own folder or by its patient's."""
    return image.resolve() in listed or image.parent.resolve() in listed


def _prepare_despite_masks(sheet: Sheet, prepare: Callable[[Sheet], Cohort], say: Say) -> Cohort:
    """Each scan that lost all its lesions is tried again without a mask."""
    first = prepare(sheet)
    prepared = {case.case_id for case in first.cases}
    errors = {refusal.case_id: refusal.error for refusal in first.refused}
    kept = [case for case in sheet.cases if case.case_id in prepared or case.exclude]
    serving = {(case.image, case.series) for case in kept if not case.exclude}
    masked = [case for case in sheet.cases if case.mask and case.case_id in errors]
    bare = {
        (case.image, case.series): replace(case, mask=None, roi=None)
        for case in reversed(masked)
        if (case.image, case.series) not in serving
    }
    pool = prepare(Sheet(cases=(*kept, *bare.values()), refused=())) if bare else first
    prepared = {case.case_id for case in pool.cases}
    serving |= {scan for scan, case in bare.items() if case.case_id in prepared}
    settled = [case.case_id for case in masked if (case.image, case.series) in serving]
    for case_id in settled:
        say(f"Kept the public scan {case_id} without this mask: {errors[case_id]}")
    return replace(pool, refused=tuple(r for r in first.refused if r.case_id not in settled))
