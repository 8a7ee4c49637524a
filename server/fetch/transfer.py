"""Downloading the chosen scans, so that an interruption costs one patient's files at most."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from server.fetch import idc
from server.fetch.manifest import (
    DICOM_FILES,
    INCOMING_FOLDER,
    MANIFEST_FILE,
    Manifest,
    PublicScan,
    Series,
    files_of,
    read_manifest,
    write_manifest,
)
from shared_models.errors import LungFedError
from shared_models.storage import locked
from shared_models.terminal import OnProgress, Say

MAX_FAILURES_IN_A_ROW = 3
"""So many mean that the network is down, and each further try would only wait for it."""
RESUME = "Check the network, then run the same command again: it keeps what has arrived."


def lacking(scan: PublicScan, folder: Path) -> list[Series]:
    """The series of `scan` that the collection's `folder` doesn't hold whole."""
    return [series for series in scan.series if len(files_of(series, folder)) < series.files]


def transfer(chosen: Sequence[Manifest], public: Path, on_progress: OnProgress, say: Say) -> None:
    """Bring each collection into a folder of its own under `public`."""
    with locked(public, taken="another fetch is writing to it", fix="Wait for it, or stop it"):
        folders = [(manifest, public / manifest.collection) for manifest in chosen]
        if uids := [s.uid for m, at in folders for scan in m.scans for s in lacking(scan, at)]:
            idc.download(uids, public, dry_run=True)
        failed = sum(_collection(*pair, on_progress, say) for pair in folders)
    if failed:
        raise LungFedError(f"{failed} of the scans did not arrive whole. {RESUME}")


def _collection(manifest: Manifest, folder: Path, on_progress: OnProgress, say: Say) -> int:
    """Returns how many scans failed."""
    # Before any scan, so that none is ever on disk without its credit.
    earlier = read_manifest(folder) if (folder / MANIFEST_FILE).exists() else manifest
    write_manifest(folder, earlier.joined(manifest))
    failed = in_a_row = 0
    for done, scan in enumerate(manifest.scans):
        on_progress(manifest.collection, done, len(manifest.scans))
        if not (wanted := lacking(scan, folder)):
            continue
        cause = _bring(wanted, folder)
        if cause:
            say(f"{scan.patient_id} did not arrive whole: {cause}")
            failed += 1
        in_a_row = in_a_row + 1 if cause else 0
        if in_a_row == MAX_FAILURES_IN_A_ROW:
            raise LungFedError(f"Stopped, since {in_a_row} scans in a row failed. {RESUME}")
    on_progress(manifest.collection, len(manifest.scans), len(manifest.scans))
    return failed


def _bring(wanted: Sequence[Series], folder: Path) -> str | None:
    """Move each series into place if it arrives whole. Returns why one didn't."""
    incoming, cause = folder / INCOMING_FOLDER, None
    shutil.rmtree(incoming, ignore_errors=True)
    error = idc.download([series.uid for series in wanted], incoming)
    for series in wanted:
        arrived, place = list((incoming / series.uid).glob(DICOM_FILES)), folder / series.folder
        if len(arrived) < series.files:
            cause = f"{len(arrived)} of {series.files} files came" + (error and f" ({error})")
        elif place.is_dir():  # Some of its files were deleted since an earlier fetch.
            for file in arrived:
                file.replace(place / file.name)
        else:
            place.parent.mkdir(exist_ok=True)
            (incoming / series.uid).rename(place)
    shutil.rmtree(incoming)
    return cause
