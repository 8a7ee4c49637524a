"""Counts that one patient can move only so far, and their noise."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shared_models.privacy import randomness


def patient_shares(patient_ids: Sequence[str]) -> NDArray[np.float64]:
    """A weight for each lesion, such that each patient's add up to 1."""
    lesions = Counter(patient_ids)
    return np.array([1 / lesions[patient] for patient in patient_ids], np.float64)


def noised(tables: Mapping[str, Any], noise: float, *, reach: int) -> dict[str, NDArray[np.int64]]:
    """`tables`, in which a patient adds a weight of 1 to at most `reach` separate parts.

    A patient's effect then has a norm of at most the square root of `reach`.
    """
    sd = noise * math.sqrt(reach)
    return {
        name: np.rint(table + randomness.gaussian(np.shape(table), sd)).astype(np.int64)
        for name, table in tables.items()
    }
