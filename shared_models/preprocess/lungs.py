"""Lung segmentation (I-VISTA section 2.2.2), by whichever method the study names."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from shared_models.ct.scan import Lesion, Scan
from shared_models.preprocess.boxes import PixelMm
from shared_models.preprocess.lung_rules import TISSUE_HU, segment_slice
from shared_models.preprocess.morphology import large_pieces, opening, pieces
from shared_models.preprocess.slices import Slices
from shared_models.preprocess.unet import segment_with_unet
from shared_models.study.preprocessing import Preprocess

SLICES_AT_ONCE = 16
MIN_LUNG_SHARE = 0.1
"""Of the largest air space; smaller ones are gas in the stomach or bowel."""
MIN_DOME_MM2 = 700.0


def segment_scan(scan: Scan, settings: Preprocess, unet: Path | None = None) -> NDArray[np.bool_]:
    """(z, y, x): the lungs of a whole scan, less what only 3D shows not to be lung."""
    lungs, solid = np.zeros(scan.shape, bool), np.zeros(scan.shape, bool)
    for start in range(0, scan.shape[0], SLICES_AT_ONCE):
        run = slice(start, start + SLICES_AT_ONCE)
        hu = scan.read_hu(range(scan.shape[0])[run])
        lungs[run], solid[run] = segment(hu, scan.pixel_mm, settings, unet), hu > TISSUE_HU
    if settings.field == "crop":
        return lungs
    lungs = large_pieces(lungs, MIN_LUNG_SHARE)
    if settings.lungs == "rules":
        _drop_diaphragm(lungs, solid, scan.pixel_mm)
    return lungs


def segment_lesion(
    lesion: Lesion, slices: Sequence[int], settings: Preprocess, unet: Path | None = None
) -> NDArray[np.bool_]:
    """(len(slices), y, x): the lungs as `model_inputs` finds them. The mask plays no part."""
    source = Slices(lesion.image)
    return segment(source.hu(slices), source.pixel_mm, settings, unet)


def segment(
    hu: NDArray[np.float32], pixel_mm: PixelMm, settings: Preprocess, unet: Path | None
) -> NDArray[np.bool_]:
    """The lungs of (n, y, x) slices, each judged alone. All of a cropped volume counts as lung."""
    if settings.field == "crop":
        return np.ones(hu.shape, bool)
    if settings.lungs == "unet":
        return segment_with_unet(hu, unet, settings.unet_sha256)
    return np.stack([segment_slice(one, pixel_mm) for one in hu])


def _drop_diaphragm(lungs: NDArray[np.bool_], solid: NDArray[np.bool_], pixel_mm: PixelMm) -> None:
    """In one slice the diaphragm's dome looks like a tumour, but it has no lung beneath it."""
    lung_beneath = np.zeros(lungs.shape[1:], bool)
    for index in range(1, len(lungs)):
        lung_beneath |= lungs[index - 1]
        bare = opening(lungs[index] & solid[index] & ~lung_beneath, 2)
        for dome in pieces(bare, MIN_DOME_MM2 / (pixel_mm[0] * pixel_mm[1])):
            lungs[index] &= ~dome
