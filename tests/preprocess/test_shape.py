import numpy as np
import pytest

from shared_models.preprocess.scanner import Scanner
from shared_models.preprocess.shape import SHAPE_NAMES, diameter_mm, shape_features


def features(outline, pixel_mm=(0.25, 0.25), inside_hu=40.0):
    y, x = np.meshgrid(*(np.arange(-20, 20, mm) for mm in pixel_mm), indexing="ij")
    voxels = np.stack([outline(y, x), outline(2 * y, 2 * x)])
    hu = np.where(voxels, inside_hu, -800.0)
    found = dict(
        zip(SHAPE_NAMES, shape_features(hu, voxels, pixel_mm, np.array([2, 4])), strict=True)
    )
    assert np.log(diameter_mm(voxels, pixel_mm)) == pytest.approx(found["log_diameter_mm"])
    return found


@pytest.mark.parametrize("pixel_mm", [(0.25, 0.25), (0.2, 0.4)])
def test_an_ellipse_has_its_known_sizes_at_any_pixel_size(pixel_mm):
    found = features(lambda y, x: (y / 10) ** 2 + (x / 6) ** 2 < 1, pixel_mm)
    area_mm2 = np.pi * 10 * 6
    sizes = [np.exp(found[name]) for name in SHAPE_NAMES[:4]]
    assert sizes == pytest.approx([area_mm2 * (2 + 4 / 4), area_mm2, 20, 12], rel=0.03)
    outline = [found[name] for name in ("roundness", "solidity", "circularity")]
    assert outline == pytest.approx([0.6, 1, 0.909], abs=0.04)
    assert (found["hu_50th"], found["rim_hu"], found["surround_hu"]) == (40, -800, -800)


def test_spicules_lower_solidity_and_circularity():
    star = features(lambda y, x: np.hypot(y, x) < 8 + 3 * np.cos(7 * np.arctan2(y, x)))
    assert star["solidity"] < 0.7
    assert star["circularity"] < 0.4


@pytest.mark.parametrize(("hu", "shares"), [(40, (0, 0)), (600, (1, 0)), (-600, (0, 1))])
def test_calcium_and_ground_glass_are_told_from_solid_tissue(hu, shares):
    found = features(lambda y, x: np.hypot(y, x) < 5, inside_hu=hu)
    assert (found["calcified_share"], found["ground_glass_share"]) == shares


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 5), (1, 4, 4)])
def test_a_nodule_that_fills_its_crop_has_finite_features(shape):
    found = shape_features(np.zeros(shape), np.ones(shape, bool), (1, 1), np.ones(shape[0]))
    assert np.isfinite(found).all()


@pytest.mark.parametrize(
    ("slice_mm", "manufacturer", "expected"),
    [
        (1.0001, "GE MEDICAL SYSTEMS", ("up to 1 mm", "GE")),
        (2.5, "Siemens Healthineers", ("1.5 to 3 mm", "Siemens")),
        (8, "Gerhard's own", ("over 5 mm", "other")),
        (1.25, "", ("1 to 1.5 mm", "not recorded")),
    ],
)
def test_a_scanner_is_known_only_by_its_category(slice_mm, manufacturer, expected):
    assert Scanner.of(slice_mm, manufacturer) == expected
