"""From a DICOM series and a mask file to first-order features, unfiltered and at five scales."""

import logging
import math
import shutil
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from benchmarks.row import Comparison, Options, import_peer, median_seconds
from shared_models.ct.case import Case
from shared_models.ct.lesion import read_image, read_lesion
from shared_models.ct.mask import read_mask
from shared_models.ct.scan import Scan
from shared_models.ct.write import write_nifti
from shared_models.preprocess.radiomics import SSF_MM, radiomic_features
from shared_models.study.preprocessing import Preprocess

SERIES = "series/lidc-0012.tar.bz2"
NODULE = "lidc-nodules/mask/LIDC-IDRI-0012_R_4.nii.gz"
# NIfTI stores its origin in float32.
NIFTI_ROUNDING = 1e-3
# pyradiomics has no mean of positive pixels.
PEER_FEATURES = ["Mean", "Variance", "Entropy", "Skewness", "Kurtosis"]


def measure(options: Options) -> Comparison:
    """Both sides start from the files each time, and must find the same mean in the nodule."""
    peer = import_peer("radiomics.featureextractor", install="pyradiomics-bhklab")
    logging.getLogger("radiomics").setLevel(logging.ERROR)
    series, mask = _files(options)
    extractor = peer.RadiomicsFeatureExtractor(
        preCrop=True, additionalInfo=False, geometryTolerance=NIFTI_ROUNDING
    )
    extractor.enableImageTypes(Original={}, LoG={"sigma": [float(mm) for mm in SSF_MM if mm]})
    extractor.disableAllFeatures()
    extractor.enableFeaturesByName(firstorder=PEER_FEATURES)

    def ours() -> float:
        lesion = read_lesion(Case(case_id="1", patient_id="1", image=series, mask=mask))
        assert isinstance(lesion.image, Scan) and lesion.mask
        return radiomic_features(lesion.image, lesion.mask, Preprocess(shape=False))["ssf0_mean"]

    def theirs() -> float:
        image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(series)))
        return float(extractor.execute(image, sitk.ReadImage(mask))["original_firstorder_Mean"])

    if not math.isclose(ours(), theirs(), abs_tol=0.01):
        raise RuntimeError("The two sides read different voxels.")
    ours_s, theirs_s = median_seconds(ours, theirs, repeats=5)
    return Comparison(ours=1000 * ours_s, theirs=1000 * theirs_s, unit="ms")


def _files(options: Options) -> tuple[Path, Path]:
    """The series' folder, and a mask on its whole grid, as a segmentation tool saves one."""
    folder = options.work / "prepare"
    shutil.unpack_archive(options.data_path(SERIES), folder, filter="data")
    series, path = next(folder.glob("*/ct")), folder / "mask.nii.gz"
    scan = read_image(series)
    assert isinstance(scan, Scan)
    mask, volume = read_mask(options.data_path(NODULE), scan), np.zeros(scan.shape, np.uint8)
    volume[list(mask.slices)] = mask.voxels
    write_nifti(scan, volume, path)
    return series, path
