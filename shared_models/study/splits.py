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
    UNLABELLED = "unlabelled"
    """Training patients whose labels a simulation holds back."""


def derive_seed(study: Study, *purpose: str | int) -> int:
    """A 63-bit seed that depends on the study's seed and `purpose` alone."""
    digest = hashlib.sha256(json.dumps([study.seed, *purpose]).encode()).digest()
    return int.from_bytes(digest[:8], "big") >> 1


def draw(study: Study, purpose: str, patient_id: str) -> float:
    """A patient's uniform number in [0, 1), whoever else is in the cohort."""
    return (derive_seed(study, purpose, patient_id) >> 10) / 2**53


def is_held_back(study: Study, patient_id: str) -> bool:
    """Whether a simulation keeps this patient's labels out of training."""
    return draw(study, "labelled", patient_id) >= study.simulation.labelled_share


def split_of(study: Study, patient_id: str, fold: int) -> Split:
    """A patient's split in `fold`. Folds are numbered on through the repeats."""
    repeat, tested = divmod(fold, study.split.folds)
    again = f" {repeat}" if repeat else ""
    if int(draw(study, f"fold{again}", patient_id) * study.split.folds) == tested:
        return Split.TEST
    # Under differential privacy nothing is chosen, so these patients train too.
    validation = 0 if study.is_private else study.split.validation
    if draw(study, f"validation{again}", patient_id) < validation:
        return Split.VALIDATION
    if is_held_back(study, patient_id):
        return Split.UNLABELLED
    if (
        "ivista" in study.models
        and draw(study, "fusion", patient_id) < study.ivista.fusion.held_out
    ):
        return Split.FUSION
    return Split.TRAIN
