"""I-VISTA's radiomic features (section 2.4): six statistics at six spatial scales."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from shared_models.ct.scan import Mask, Scan
from shared_models.preprocess.boxes import Box, PixelMm
from shared_models.preprocess.pyradiomics import (
    BIN_WIDTH_HU,
    PYRADIOMICS_NAMES,
    pyradiomics_features,
)
from shared_models.preprocess.shape import SHAPE_NAMES, shape_features
from shared_models.study.preprocessing import Preprocess

SSF_MM = (0, 2, 3, 4, 5, 6)
"""The spatial scale filters: each is a LoG's sigma, and 0 is the unfiltered image."""
STATISTICS = ("mean", "sd", "entropy", "mpp", "skewness", "kurtosis")
TRUNCATE_SIGMAS = 4.0
FLAT_SD_HU = 1e-6
"""Below this, the spread is rounding error, and skewness and kurtosis are taken as 0."""


def feature_names(settings: Preprocess) -> tuple[str, ...]:
    """The features that a study computes, in the order in which the model reads them."""
    names = tuple(f"ssf{ssf}_{statistic}" for ssf in SSF_MM for statistic in STATISTICS)
    return names + SHAPE_NAMES * settings.shape + PYRADIOMICS_NAMES * settings.pyradiomics


def radiomic_features(scan: Scan, mask: Mask, settings: Preprocess) -> dict[str, float]:
    """The lesion's features by name, all finite, in the order of `feature_names`."""
    # With the widest filter's reach as margin, this equals filtering the whole slice.
    reach_y, reach_x = (math.ceil(TRUNCATE_SIGMAS * max(SSF_MM) / mm) for mm in scan.pixel_mm)
    box = Box.around(mask.voxels, (reach_y, reach_x))
    hu, voxels = box.cut(scan.read_hu(mask.slices)).astype(np.float64), box.cut(mask.voxels)
    values: list[float] = []
    for ssf in SSF_MM:
        # Times sigma squared, a response is in HU at every scale, so one bin width serves all.
        image = ssf**2 * laplacian_of_gaussian(hu, ssf, scan.pixel_mm) if ssf else hu
        values += statistics(image[voxels])
    if settings.shape:
        values += shape_features(hu, voxels, scan.pixel_mm, scan.thickness_mm[list(mask.slices)])
    if settings.pyradiomics:
        values += pyradiomics_features(scan, mask)
    return dict(zip(feature_names(settings), values, strict=True))


def laplacian_of_gaussian(
    image: NDArray[np.float64], sigma_mm: float, pixel_mm: PixelMm
) -> NDArray[np.float64]:
    """Equation 3 on each slice of (..., y, x), per square millimetre. Bright spots go negative."""
    sigmas = [sigma_mm / mm for mm in pixel_mm]
    along_y, along_x = (
        ndimage.gaussian_filter(image, sigmas, order, truncate=TRUNCATE_SIGMAS, axes=(-2, -1))
        for order in ((2, 0), (0, 2))
    )
    return along_y / pixel_mm[0] ** 2 + along_x / pixel_mm[1] ** 2


def statistics(values_hu: NDArray[np.float64]) -> list[float]:
    """The `STATISTICS` of a lesion's voxels: population moments, excess kurtosis, bits."""
    mean, sd = values_hu.mean(), values_hu.std()
    shares = np.unique(np.floor(values_hu / BIN_WIDTH_HU), return_counts=True)[1] / values_hu.size
    entropy = (shares * np.log2(1 / shares)).sum()
    positive = values_hu[values_hu > 0]
    mpp = positive.mean() if positive.size else 0.0
    skewness = kurtosis = 0.0
    if sd > FLAT_SD_HU:
        scores = (values_hu - mean) / sd
        squares = scores * scores
        skewness, kurtosis = (squares * scores).mean(), (squares * squares).mean() - 3
    return [float(value) for value in (mean, sd, entropy, mpp, skewness, kurtosis)]
