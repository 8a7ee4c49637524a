"""Finding scans and patients that two cohorts share, without storing a DICOM PatientID.

A plain hash of a record number is undone by trying every number. So a cache holds a keyed
hash, and only when its maker passes a link key, which is kept outside every cache.
"""

import hmac
import secrets
from collections.abc import Callable, Iterable
from pathlib import Path

from shared_models.ct.identity import patient_key
from shared_models.preprocess.cache import Cohort, PreparedCase
from shared_models.storage import read_json, write_json

Pairs = list[tuple[PreparedCase, PreparedCase]]
# Anonymisers write these for every patient alike.
PLACEHOLDER_IDS = frozenset({"", "0", "anon", "anonymised", "anonymized", "anonymous", "unknown"})


def load_link_key(path: Path) -> bytes:
    """The secret in `path`, made on first use. Cohorts to be compared are prepared with it."""
    if not path.exists():
        write_json(path, {"key": secrets.token_hex(32)}, version=1)
    return bytes.fromhex(read_json(path, version=1)["key"])


def link_id(link_key: bytes | None) -> str | None:
    """A name for the key that doesn't reveal it."""
    return None if link_key is None else hmac.digest(link_key, b"link", "sha256").hex()


def patient_token(patient_id: str | None, link_key: bytes | None) -> str | None:
    """What stands for a patient's id in a cache; None without a key or a telling id."""
    name = patient_key(patient_id or "")
    if link_key is None or name in PLACEHOLDER_IDS:
        return None
    return hmac.digest(link_key, f"patient {name}".encode(), "sha256").hex()


def shared_scans(cohort: Cohort, other: Cohort) -> Pairs:
    """Each case of `cohort` whose scan is in `other` too, and a case of it there."""
    return _pairs(cohort, other, lambda case: [case.fingerprint])


def shared_patients(cohort: Cohort, other: Cohort, link_key: bytes) -> Pairs:
    """Like `shared_scans`, and also cases that share an id, from the sheet or from DICOM."""
    if {cohort.link_id, other.link_id} != {link_id(link_key)}:
        raise ValueError("Both cohorts must have been prepared with this link key")
    return _pairs(
        cohort,
        other,
        lambda c: [c.fingerprint, c.patient_token, patient_token(c.patient_id, link_key)],
    )


def _pairs(
    cohort: Cohort, other: Cohort, marks: Callable[[PreparedCase], Iterable[str | None]]
) -> Pairs:
    known = {mark: case for case in other.cases for mark in marks(case) if mark}
    matches = ((case, [known[m] for m in marks(case) if m in known]) for case in cohort.cases)
    return [(case, found[0]) for case, found in matches if found]
