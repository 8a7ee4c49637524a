"""Choosing one axial chest CT for each patient, and its masks.

The index holds no orientation, so series are judged by their names. The pool checks the
geometry of each when it reads it.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from server.fetch import idc
from server.fetch.catalogue import Collection, Outlines
from server.fetch.idc import Listing
from server.fetch.manifest import Manifest, PublicScan, Series
from shared_models.ct.choice import fold
from shared_models.ct.limits import MB, check_file
from shared_models.errors import InputError
from shared_models.terminal import Say

MIN_SLICES = 40
"""Scouts, bolus tracking and sampled high-resolution series have fewer."""
NOT_PLAIN_AXIAL = re.compile(
    r"(?<![a-z])(cor|sag|mip|mpr|scout|topogram|display|iodine|monoe|kev)", re.I
)
BIOPSY = re.compile(r"biopsy|\bbx\b", re.I)
HOLDS_CHEST = re.compile(r"CHEST|LUNG|THORAX|WHOLEBODY|^$")
WHOLE_BODY = re.compile(r"\bpet|whole ?body|\bwb\b", re.I)
MAX_LIST_BYTES = MB
MAX_IDS_SHOWN = 10


def read_patients(path: Path) -> list[str]:
    """The ids in a text file, one a line."""
    fix = "Give a UTF-8 text file with one of TCIA's patient ids on each line"
    try:
        check_file(path, MAX_LIST_BYTES)
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(path, f"it can't be read ({error.strerror})", fix) from error
    except ValueError as error:
        raise InputError(path, "it is not UTF-8 text", fix) from error
    if not (ids := [line.strip() for line in lines if line.strip()]):
        raise InputError(path, "it lists no patient", fix)
    return ids


def select(
    collections: Sequence[Collection], patients: Path | None, limit: int | None, say: Say
) -> list[Manifest]:
    """Of each collection, the first `limit` patients by id among those listed in `patients`."""
    wanted = {fold(name): name for name in read_patients(patients)} if patients else {}
    chosen, found = [], set()
    for collection in collections:
        scans = _scans(idc.listings(collection.idc_id), collection.outlines)
        found |= {fold(scan.patient_id) for scan in scans}
        scans = [scan for scan in scans if not patients or fold(scan.patient_id) in wanted][:limit]
        if not scans:
            say(f"{collection.name}: no scan is selected.")
            continue
        sources = idc.sources(collection.idc_id)
        chosen.append(
            Manifest(
                collection=collection.name,
                idc_version=idc.version(),
                sources={one.doi: sources[one.doi] for scan in scans for one in scan.series},
                scans=scans,
            )
        )
    if not chosen:
        fix = "Name the collections that hold them, and spell ids as TCIA does, such as LUNG1-001"
        raise InputError(patients, "none of its patients has an axial chest CT in these", fix)
    if absent := [name for key, name in wanted.items() if key not in found]:
        shown = ", ".join(map(repr, absent[:MAX_IDS_SHOWN])) + ", ..." * bool(
            absent[MAX_IDS_SHOWN:]
        )
        say(f"No axial chest CT here for {len(absent)} of the listed patients: {shown}")
    return chosen


def _scans(listings: Sequence[Listing], outlines: Outlines | None) -> list[PublicScan]:
    """Every patient's best scan, in the order of their ids."""
    masks = _masks_by_study(listings, outlines) if outlines else {}

    def rank(one: Listing) -> tuple[object, ...]:
        # The earliest study is the likeliest to come before surgery, and within a study,
        # reformats are numbered after what they were made from.
        return (
            one.patient_id,
            one.study_uid not in masks,
            bool(WHOLE_BODY.search(f"{one.study_description} {one.description}")),
            one.study_date,
            "lung" not in one.description.lower(),
            *_series_order(one),
        )

    best: dict[str, Listing] = {}
    for listing in sorted(filter(_is_axial_chest_ct, listings), key=rank):
        best.setdefault(listing.patient_id, listing)
    return [
        PublicScan(
            patient_id=patient_id,
            image=listing.series,
            masks=masks.get(listing.study_uid, []),
            roi=outlines.roi if outlines else None,
        )
        for patient_id, listing in best.items()
    ]


def _is_axial_chest_ct(one: Listing) -> bool:
    return (
        one.sop_class == "CT Image Storage"
        and one.series.files >= MIN_SLICES
        and bool(HOLDS_CHEST.search(one.body_part))
        and not NOT_PLAIN_AXIAL.search(one.description)
        and not BIOPSY.search(f"{one.study_description} {one.description}")
    )


def _masks_by_study(listings: Iterable[Listing], outlines: Outlines) -> dict[str, list[Series]]:
    """Where several readers outlined a lesion, the first one's."""
    lesions: dict[str, dict[str, Series]] = defaultdict(dict)
    for one in sorted(listings, key=_series_order):
        is_mask = (one.modality, one.series.doi) == (outlines.modality, outlines.doi)
        if is_mask and (name := re.search(outlines.lesion_pattern, one.description)):
            lesions[one.study_uid].setdefault(name[0], one.series)
    return {study_uid: list(found.values()) for study_uid, found in lesions.items()}


def _series_order(one: Listing) -> tuple[float, str]:
    return math.inf if one.number is None else one.number, one.series.uid
