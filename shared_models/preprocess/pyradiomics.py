"""The shape, first-order and texture features that a study may add from pyradiomics."""

import logging
import warnings

import numpy as np
from numpy.typing import NDArray

from shared_models.ct.scan import Mask, Scan
from shared_models.preprocess.boxes import Box
from shared_models.preprocess.extras import import_extra

BIN_WIDTH_HU = 25.0
"""pyradiomics' default, which our entropy shares. Much finer bins would count noise."""
# Listed here so that every party builds the same model, with any release of the extra or none.
FEATURES = {
    "shape": """
        Elongation Flatness LeastAxisLength MajorAxisLength Maximum2DDiameterColumn
        Maximum2DDiameterRow Maximum2DDiameterSlice Maximum3DDiameter MeshVolume MinorAxisLength
        Sphericity SurfaceArea SurfaceVolumeRatio VoxelVolume
    """,
    "firstorder": """
        10Percentile 90Percentile Energy Entropy InterquartileRange Kurtosis Maximum
        MeanAbsoluteDeviation Mean Median Minimum Range RobustMeanAbsoluteDeviation
        RootMeanSquared Skewness TotalEnergy Uniformity Variance
    """,
    "glcm": """
        Autocorrelation ClusterProminence ClusterShade ClusterTendency Contrast Correlation
        DifferenceAverage DifferenceEntropy DifferenceVariance Id Idm Idmn Idn Imc1 Imc2
        InverseVariance JointAverage JointEnergy JointEntropy MCC MaximumProbability SumAverage
        SumEntropy SumSquares
    """,
    "gldm": """
        DependenceEntropy DependenceNonUniformity DependenceNonUniformityNormalized
        DependenceVariance GrayLevelNonUniformity GrayLevelVariance HighGrayLevelEmphasis
        LargeDependenceEmphasis LargeDependenceHighGrayLevelEmphasis
        LargeDependenceLowGrayLevelEmphasis LowGrayLevelEmphasis SmallDependenceEmphasis
        SmallDependenceHighGrayLevelEmphasis SmallDependenceLowGrayLevelEmphasis
    """,
    "glrlm": """
        GrayLevelNonUniformity GrayLevelNonUniformityNormalized GrayLevelVariance
        HighGrayLevelRunEmphasis LongRunEmphasis LongRunHighGrayLevelEmphasis
        LongRunLowGrayLevelEmphasis LowGrayLevelRunEmphasis RunEntropy RunLengthNonUniformity
        RunLengthNonUniformityNormalized RunPercentage RunVariance ShortRunEmphasis
        ShortRunHighGrayLevelEmphasis ShortRunLowGrayLevelEmphasis
    """,
    "glszm": """
        GrayLevelNonUniformity GrayLevelNonUniformityNormalized GrayLevelVariance
        HighGrayLevelZoneEmphasis LargeAreaEmphasis LargeAreaHighGrayLevelEmphasis
        LargeAreaLowGrayLevelEmphasis LowGrayLevelZoneEmphasis SizeZoneNonUniformity
        SizeZoneNonUniformityNormalized SmallAreaEmphasis SmallAreaHighGrayLevelEmphasis
        SmallAreaLowGrayLevelEmphasis ZoneEntropy ZonePercentage ZoneVariance
    """,
    "ngtdm": """
        Busyness Coarseness Complexity Contrast Strength
    """,
}
PYRADIOMICS_NAMES = tuple(
    f"{group}_{name}" for group, names in FEATURES.items() for name in names.split()
)


def pyradiomics_features(scan: Scan, mask: Mask) -> list[float]:
    """The values of `PYRADIOMICS_NAMES` on the unfiltered image, with 0 for an undefined one."""
    import SimpleITK as sitk

    classes = import_extra("radiomics", extra="radiomics").getFeatureClasses()
    # It logs a warning for every lesion about features that are equal by definition.
    logging.getLogger("radiomics").setLevel(logging.ERROR)
    hu, voxels, step_mm = _evenly_spaced(scan, mask)
    image, label = sitk.GetImageFromArray(hu), sitk.GetImageFromArray(voxels.astype(np.uint8))
    for volume in (image, label):
        volume.SetSpacing((float(scan.pixel_mm[1]), float(scan.pixel_mm[0]), step_mm))
    values = []
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        for group, names in FEATURES.items():
            # Texture stays within slices, since their spacing differs severalfold between sites.
            calculator = classes[group](image, label, binWidth=BIN_WIDTH_HU, force2D=True)
            for name in names.split():
                calculator.enableFeatureByName(name)
            found = calculator.execute()
            values += [float(np.real(found[name])) for name in names.split()]
    return [value if np.isfinite(value) else 0.0 for value in values]


def _evenly_spaced(scan: Scan, mask: Mask) -> tuple[NDArray[np.float64], NDArray[np.bool_], float]:
    """The lesion's box on the even grid that pyradiomics assumes, each plane its nearest slice."""
    heights_mm = scan.positions_mm @ np.cross(scan.x_direction, scan.y_direction)
    # The lesion reaches halfway to the empty slice on either side.
    first, last = max(mask.slices[0] - 1, 0), mask.slices[-1] + 1
    above_mm = abs(heights_mm[first : last + 1] - heights_mm[first])
    gaps_mm = np.diff(above_mm)
    step_mm = float(np.median(gaps_mm)) if gaps_mm.size else min(scan.pixel_mm)
    planes_mm = np.arange(round(above_mm[-1] / step_mm) + 1) * step_mm
    nearest = abs(planes_mm[:, None] - above_mm).argmin(axis=1)

    box = Box.around(mask.voxels)
    held = np.array(mask.slices) - first
    shape = (above_mm.size, *box.cut(mask.voxels).shape[1:])
    hu, voxels = np.zeros(shape), np.zeros(shape, bool)
    hu[held], voxels[held] = box.cut(scan.read_hu(mask.slices)), box.cut(mask.voxels)
    return np.pad(hu[nearest], 1), np.pad(voxels[nearest], 1), step_mm
