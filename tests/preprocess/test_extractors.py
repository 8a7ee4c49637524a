from itertools import combinations, pairwise

import numpy as np
import pytest
from PIL import Image

from shared_models.ct.scan import Lesion, Picture
from shared_models.preprocess.boxes import Box, resize_mask
from shared_models.preprocess.crop import fixed_crops, quantile_crops
from shared_models.preprocess.extractors import extract, refine, sroi
from shared_models.preprocess.inputs import model_inputs
from shared_models.preprocess.lung_rules import segment_slice
from shared_models.preprocess.lungs import segment_lesion
from shared_models.preprocess.window import lung_window
from shared_models.study.preprocessing import Preprocess
from tests.preprocess.drawn import Chest, dice


def extracts_of(chest, **settings):
    lungs = segment_slice(chest.hu, chest.pixel_mm)
    return extract(lung_window(chest.hu), lungs, chest.pixel_mm, Preprocess(**settings))


def test_real_slices_give_distinct_shrinking_crops(data):
    paths = sorted((data / "iq-slices" / "image").iterdir())[::30]
    assert paths
    for path in paths:
        grey = np.array(Image.open(path).convert("L"))
        lesion = Lesion(image=Picture(source=path, grey=grey), slices=(0,))
        lungs = segment_lesion(lesion, [0], Preprocess())[0]
        assert 0.01 < lungs.mean() < 0.6, path
        for outer, inner in pairwise([Box.whole(grey), *quantile_crops(grey, Box.around(lungs))]):
            assert outer != inner, path
            assert (np.subtract(inner, outer) * (1, 1, -1, -1) >= 0).all(), path
        inputs = model_inputs(lesion, Preprocess(), ["kdbbn"])
        assert not inputs["uncropped"].any(), path
        assert not any(np.array_equal(*two) for two in combinations(inputs["extracts"][0], 2)), path


def test_the_printed_crops_repeat_until_rho():
    grey = np.zeros((100, 100), np.uint8)
    grey[10:90, 10:90] = 150
    grey[20:80, 5:95] = 0
    grey[[10, 89]] = 255
    grey[10:90, [20, 79]] = 255
    # No column reaches 230 until the rows are cut.
    assert fixed_crops(grey)[2] == Box(10, 20, 90, 80)


def test_a_slice_that_no_printed_mu_fits_is_counted_as_uncropped():
    grey = lung_window(Chest().hu) // 2
    result = extract(grey, Chest().lungs, (1, 1), Preprocess(crop_rule="fixed"))
    assert result.uncropped == (True, True, True)


def test_sroi_is_the_filled_body_on_black_and_on_white():
    chest = Chest()
    chest.hu[chest.couch & ~chest.body] = -1000
    chest.hu[chest.ellipse(160, 0, 10, 100)] = 200
    assert dice(sroi(lung_window(chest.hu)), chest.body) > 0.99
    _, black, white, *_ = extracts_of(chest, extract_zoom=False).images
    inside = black == white
    assert dice(inside, resize_mask(chest.body, black.shape)) > 0.99
    assert (black[~inside] == 0).all() and (white[~inside] == 255).all()


def test_the_crf_moves_a_rough_outline_on_to_the_pleura():
    chest = Chest((2.0, 2.0))
    rough = np.roll(chest.lungs, 2, axis=0)
    errors = (refine(lung_window(chest.hu), rough) != chest.lungs).sum()
    assert errors < 0.1 * (rough != chest.lungs).sum()


@pytest.mark.parametrize(
    "tumour_mm", [(0, 120, 30), (10, 20, 30), (70, 72, 45), (0, 72, 90)], ids=str
)
def test_a_big_tumour_stays_in_the_crf_image_and_the_rest_goes(tumour_mm):
    chest = Chest()
    tumour = chest.add_nodule(*tumour_mm)
    result = extracts_of(chest)
    shown = result.images[0] > 0
    assert shown[resize_mask(tumour, shown.shape, result.boxes[0])].mean() > 0.97
    assert not shown[resize_mask(~chest.body, shown.shape, result.boxes[0])].any()


def test_the_crf_image_can_show_the_lungs_alone():
    chest = Chest()
    result = extracts_of(chest, crf_region="lungs")
    assert dice(result.images[0] > 0, resize_mask(chest.lungs, (224, 224), result.boxes[0])) > 0.98
    top, left, bottom, right = result.boxes[0]
    assert bottom - top == right - left < 280
