"""From a lesion to the arrays that the models read."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from shared_models.ct.scan import Lesion, Mask, Scan
from shared_models.errors import InputError
from shared_models.preprocess.boxes import Box, resize
from shared_models.preprocess.extractors import extract
from shared_models.preprocess.lungs import segment
from shared_models.preprocess.patches import nodule_patches
from shared_models.preprocess.radiomics import radiomic_features
from shared_models.preprocess.shape import diameter_mm
from shared_models.preprocess.slices import Slices, evenly
from shared_models.study.preprocessing import Preprocess

SURVEY_SLICES = 12
"""How many slices are segmented to learn where in a scan the lungs are."""
MIN_LUNG_SHARE = 0.25
"""Of the largest lung area in the survey; a slice with less shows an apex, a base or bowel gas."""


def model_inputs(
    lesion: Lesion,
    settings: Preprocess,
    models: Collection[str],
    *,
    public: bool = False,
    unet: Path | None = None,
) -> dict[str, np.ndarray]:
    """The inputs of each of `models` that this lesion can serve; docs/preprocessing.md lists them.

    A `public` scan may come without a mask or slices. `unet` is the U-net's weights file.
    """
    scan = lesion.image if isinstance(lesion.image, Scan) else None
    mask = lesion.mask
    slices = mask.slices if mask else lesion.slices if scan else (0,)
    if not slices and not public:
        raise InputError(
            lesion.image.source,
            "it has neither a mask nor slices, so the lesion can't be found",
            "Fill in the row's `mask` or `slices` column",
        )
    ivista = "ivista" in models and (public or bool(scan and mask))
    if not ivista and "kdbbn" not in models:
        raise InputError(
            lesion.image.source,
            "it serves none of the study's models, since I-VISTA needs a CT volume with a mask",
            "Give the row a volume and a `mask`, add kdbbn to the study, or exclude the case",
        )

    source = _Segmented(lesion, settings, unet)
    middle = slices
    if scan and not slices:
        slices = source.survey(scan)
        middle = slices[len(slices) // 3 : len(slices) - len(slices) // 3]
    inputs: dict[str, np.ndarray] = {}
    if ivista and scan and mask:
        inputs |= _ivista(source, scan, mask, settings)
    elif ivista:
        chosen = evenly(slices, settings.max_slices)
        inputs["lung_slices"] = _lung_slices(source.grey(chosen), source.lungs(chosen), settings)
    if "kdbbn" in models:
        count = settings.extract_slices
        inputs |= _kdbbn(source, _largest(mask, count) if mask else evenly(middle, count), settings)
    # A tumour may fill the apex, so slices without lung don't yet condemn the scan.
    if scan and not source.has_lungs:
        source.survey(scan)
    return inputs


class _Segmented(Slices):
    """Slices and their lungs, each segmented once."""

    def __init__(self, lesion: Lesion, settings: Preprocess, unet: Path | None) -> None:
        super().__init__(lesion.image)
        self._settings, self._unet = settings, unet
        self._lungs: dict[int, NDArray[np.bool_]] = {}

    @property
    def has_lungs(self) -> bool:
        return any(lungs.any() for lungs in self._lungs.values())

    def lungs(self, slices: Sequence[int]) -> NDArray[np.bool_]:
        if missing := [index for index in slices if index not in self._lungs]:
            found = segment(self.hu(missing), self.pixel_mm, self._settings, self._unet)
            self._lungs.update(zip(missing, found, strict=True))
        return np.stack([self._lungs[index] for index in slices])

    def survey(self, scan: Scan) -> tuple[int, ...]:
        """The run of slices that shows the lungs, judged from a few."""
        probes = evenly(range(scan.shape[0]), SURVEY_SLICES)
        areas = self.lungs(probes).sum(axis=(1, 2))
        if not areas.any():
            raise InputError(
                scan.source,
                "no lungs were found in it",
                "Check that it is a chest CT; for volumes already cut around the nodule, "
                'set field = "crop" in the study\'s [preprocess] table',
            )
        showing = np.flatnonzero(areas >= MIN_LUNG_SHARE * areas.max())
        return tuple(range(probes[showing[0]], probes[showing[-1]] + 1))


def _ivista(
    source: _Segmented, scan: Scan, mask: Mask, settings: Preprocess
) -> dict[str, np.ndarray]:
    features = radiomic_features(replace(scan, read_hu=source.hu), mask, settings)
    kept = evenly(range(len(mask.slices)), settings.max_slices)
    slices, voxels = [mask.slices[index] for index in kept], mask.voxels[kept]
    nodule = Box.around(mask.voxels)
    patches, patch_masks = nodule_patches(
        source.hu(slices), voxels, nodule, scan.pixel_mm, settings
    )
    return {
        "patches": patches,
        "patch_masks": patch_masks,
        "lung_slices": _lung_slices(source.grey(slices), source.lungs(slices) | voxels, settings),
        "radiomics": np.array(list(features.values()), np.float64),
        "log_diameter": np.log([diameter_mm(nodule.cut(mask.voxels), scan.pixel_mm)]),
    }


def _lung_slices(
    grey: NDArray[np.uint8], lungs: NDArray[np.bool_], settings: Preprocess
) -> NDArray[np.uint8]:
    return np.stack([resize(one, (settings.cae_size, settings.cae_size)) for one in grey * lungs])


def _largest(mask: Mask, count: int) -> list[int]:
    by_area = np.argsort(-mask.voxels.sum(axis=(1, 2)), kind="stable")
    return sorted(mask.slices[index] for index in by_area[:count])


def _kdbbn(source: _Segmented, slices: list[int], settings: Preprocess) -> dict[str, np.ndarray]:
    extracts = [
        extract(grey, lungs, source.pixel_mm, settings)
        for grey, lungs in zip(source.grey(slices), source.lungs(slices), strict=True)
    ]
    return {
        "extracts": np.stack([one.images for one in extracts]),
        "extract_slices": np.array(slices, np.int64),
        "extract_boxes": np.array([one.boxes for one in extracts], np.int64),
        "uncropped": np.array([one.uncropped for one in extracts], np.int64),
    }
