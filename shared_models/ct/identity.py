"""Telling when two scans, or two patient ids, are the same."""

import hashlib
import math
import re

import numpy as np

from shared_models.ct.choice import fold
from shared_models.ct.hounsfield import spread_slices
from shared_models.ct.scan import Picture, Scan

MIN_SLICES = 3
SAMPLED_VOXELS = 1 << 20
# What survives every lossless export: scanners and converters cut off the ends differently.
KEPT_HU = (-1000, 3000)


def fingerprint(image: Scan | Picture) -> str:
    """A digest of the voxels alone: all of a small scan's, and a few slices of a large one."""
    if isinstance(image, Picture):
        return _digest(image.grey.shape, image.grey.tobytes())
    wanted = max(MIN_SLICES, SAMPLED_VOXELS // math.prod(image.shape[1:]))
    hu = image.read_hu(spread_slices(image.shape[0], min(wanted, image.shape[0])))
    return _digest(image.shape, np.rint(hu.clip(*KEPT_HU)).astype("<i2").tobytes())


def patient_key(patient_id: str) -> str:
    """What is left of an id after a typist or a spreadsheet: no case, spaces or leading zeros."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", fold(patient_id).replace(" ", ""))


def _digest(shape: tuple[int, ...], voxels: bytes) -> str:
    return hashlib.sha256(str([int(size) for size in shape]).encode() + voxels).hexdigest()
