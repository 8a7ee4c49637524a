import sys

import numpy as np
import pytest
import SimpleITK as sitk

from shared_models.errors import LungFedError
from shared_models.preprocess.radiomics import (
    feature_names,
    laplacian_of_gaussian,
    radiomic_features,
)
from shared_models.study.preprocessing import Preprocess
from tests.preprocess.drawn import lesion_of


def features(hu, voxels, *, pyradiomics=False, **geometry):
    lesion = lesion_of(hu, voxels, **geometry)
    return radiomic_features(lesion.image, lesion.mask, Preprocess(pyradiomics=pyradiomics))


def textured_ball(heights_mm=range(-10, 11, 2)):
    z, y, x = np.meshgrid(heights_mm, np.arange(-50, 50), np.arange(-50, 50), indexing="ij")
    voxels = z**2 + y**2 + x**2 < 9**2
    noise = np.random.default_rng(0).gamma(2, 80, voxels.shape)
    return (np.where(voxels, -250, -950) + noise).astype(np.float32), voxels


def test_the_log_matches_the_ibsi_reference(data):
    phantom, reference = (
        sitk.ReadImage(data / "ibsi" / f"{name}.nii.gz", sitk.sitkFloat64)
        for name in ("checkerboard", "log-2d-response")
    )
    mm, expected = phantom.GetSpacing()[0], sitk.GetArrayFromImage(reference)
    per_voxel = laplacian_of_gaussian(sitk.GetArrayFromImage(phantom), 5, (mm, mm)) * mm**2
    assert abs(per_voxel - expected).max() < 0.01 * np.ptp(expected)


@pytest.mark.parametrize("pixel_mm", [(0.5, 0.5), (0.6, 1.0)])
def test_the_log_of_a_point_is_equation_3_at_any_pixel_size(pixel_mm):
    point = np.zeros((101, 101))
    point[50, 50] = 1 / np.prod(pixel_mm)
    y, x = np.meshgrid(*((np.arange(101) - 50) * mm for mm in pixel_mm), indexing="ij")
    r = (y**2 + x**2) / (2 * 3**2)
    expected = -(1 - r) * np.exp(-r) / (np.pi * 3**4)
    assert laplacian_of_gaussian(point, 3, pixel_mm) == pytest.approx(expected, abs=2e-5)


def test_the_36_features_come_from_filtering_whole_slices():
    hu, voxels = textured_ball()
    found = features(hu, voxels)
    assert len(found) == 36 + 16
    assert tuple(found) == feature_names(Preprocess())
    response = 36 * laplacian_of_gaussian(hu.astype(float), 6, (1, 1))[voxels]
    assert (found["ssf6_mean"], found["ssf6_sd"]) == pytest.approx(
        (response.mean(), response.std())
    )
    assert found["ssf0_mpp"] == pytest.approx(hu[voxels & (hu > 0)].mean())


def test_our_statistics_equal_pyradiomics():
    found = features(*textured_ball(), pyradiomics=True)
    assert tuple(found) == feature_names(Preprocess(pyradiomics=True))
    assert found["ssf0_mean"] == pytest.approx(found["firstorder_Mean"])
    assert found["ssf0_sd"] ** 2 == pytest.approx(found["firstorder_Variance"])
    assert found["ssf0_entropy"] == pytest.approx(found["firstorder_Entropy"])
    assert found["ssf0_skewness"] == pytest.approx(found["firstorder_Skewness"])
    assert found["ssf0_kurtosis"] + 3 == pytest.approx(found["firstorder_Kurtosis"])


@pytest.mark.parametrize("heights_mm", [range(-10, 11, 2), [-12, -9, -6, -3, *range(11)]])
def test_shape_features_follow_the_slices_true_positions(heights_mm):
    hu, voxels = textured_ball(heights_mm)
    found = features(hu, voxels, pyradiomics=True, heights_mm=heights_mm)
    slabs_mm3 = voxels.sum(axis=(1, 2)) * np.gradient(heights_mm)
    assert found["shape_VoxelVolume"] == pytest.approx(slabs_mm3.sum())


@pytest.mark.parametrize("side", [1, 4])
def test_a_flat_lesion_on_one_slice_has_finite_features(side):
    voxels = np.zeros((1, 8, 8), bool)
    voxels[:, :side, :side] = True
    found = features(np.full(voxels.shape, -600), voxels, pyradiomics=True)
    assert np.isfinite(list(found.values())).all()
    assert [found[f"ssf0_{name}"] for name in ("mpp", "skewness", "kurtosis")] == [0, 0, 0]


def test_a_missing_extra_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "radiomics", None)
    assert len(feature_names(Preprocess(pyradiomics=True))) == 36 + 16 + 107
    with pytest.raises(LungFedError, match=r'pip install "\.\[radiomics\]"'):
        features(*textured_ball(), pyradiomics=True)
