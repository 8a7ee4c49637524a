"""Which patients serve which purpose, and the other draws that the study's seed fixes."""

import hashlib
import json
from enum import StrEnum

from shared_models.study.schema import Study


class Split(StrEnum):
    """What a patient's lesions are used for."""

    TRAIN = "train"
    FUSION = "fusion"
    """Training patients whom I-VISTA's branches never see, so that its fusion learns from
    features that are not overfitted. KDBBN trains on them like any others."""
    VALIDATION = "validation"
    TEST = "test"


def derive_seed(study: Study, *purpose: str | int) -> int:
    """A 63-bit seed that depends on the study's seed and `purpose` alone."""
    digest = hashlib.sha256(json.dumps([study.seed, *purpose]).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1


def draw(study: Study, purpose: str, patient_id: str) -> float:
    """A patient's uniform number in [0, 1), whoever else is in the cohort."""
    return (derive_seed(study, purpose, patient_id) >> 10) / 2**53


def split_of(study: Study, patient_id: str, fold: int) -> Split:
    """A patient's split when `fold` holds the test patients."""
    if int(draw(study, "fold", patient_id) * study.split.folds) == fold:
        return Split.TEST
    # Under differential privacy nothing is chosen, so these patients train too.
    if not study.is_private and draw(study, "validation", patient_id) < study.split.validation:
        return Split.VALIDATION
    if (
        "ivista" in study.models
        and draw(study, "fusion", patient_id) < study.ivista.fusion.held_out
    ):
        return Split.FUSION
    return Split.TRAIN
