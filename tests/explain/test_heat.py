import io

import numpy as np
import pytest
from PIL import Image

from shared_models.ct.lesion import read_image
from shared_models.ct.scan import Mask
from shared_models.explain.heat import Activations
from shared_models.explain.views import SLICE_PX, heat_views, swin_views
from shared_models.preprocess.extractors import extract
from shared_models.preprocess.slices import Slices
from shared_models.study.preprocessing import Preprocess
from tests.ct import exports as ex


def activations(maps, boxes, images=None, slices=None):
    maps = np.array(maps, np.float32)
    return Activations(
        maps=maps,
        images=np.ones(maps.shape, np.uint8) if images is None else images,
        slices=np.array(slices or range(len(maps))),
        boxes=np.array(boxes),
    )


def centre(region):
    return np.argwhere(region).mean(axis=0)


@pytest.mark.parametrize("pixel_mm", [(1.0, 1.0), (2.0, 0.8)])
@pytest.mark.parametrize("zoom", [True, False])
def test_a_spot_in_the_crf_image_goes_back_to_where_it_was(pixel_mm, zoom):
    grey, lungs = np.full((120, 200), 200, np.uint8), np.zeros((120, 200), bool)
    lungs[30:70, 90:180] = True
    grey[lungs] = 60
    grey[38:46, 150:160] = 255
    settings = Preprocess(extract_size=96, extract_zoom=zoom, crf_region="lungs")
    found = extract(grey, lungs, pixel_mm, settings)
    crf = found.images[:1]
    heat = activations(crf, [found.boxes[0]], crf).on_slices(grey.shape)
    assert centre(heat.high_risk[0]) == pytest.approx(centre(grey == 255), abs=0.6)
    assert (heat.shown[0] != lungs).sum() < 0.05 * lungs.sum()
    assert not heat.levels[~heat.shown].any()


@pytest.mark.parametrize(("top", "left"), [(-8, -4), (14, 20), (-8, 20)])
def test_a_box_past_the_edge_is_cut_and_not_squeezed(top, left):
    spot = np.zeros((1, 20, 20))
    spot[0, 10, 6] = 1
    heat = activations(spot, [(top, left, top + 20, left + 20)]).on_slices((26, 30))
    assert np.argwhere(heat.high_risk).tolist() == [[0, top + 10, left + 6]]


def test_slices_share_one_scale_and_a_cool_one_has_no_area():
    ramp = np.linspace(-9, -1, 64).reshape(8, 8)
    heat = activations([ramp - 8, ramp], [(0, 0, 8, 8)] * 2, slices=[3, 7]).on_slices((8, 8))
    assert heat.levels.max(axis=(1, 2)) == pytest.approx([0.5, 1])
    assert (heat.area.slices, heat.area.voxels.sum()) == ((7,), 32)


@pytest.mark.parametrize("shown", [0, 1], ids=["nothing shown", "flat"])
def test_a_map_without_contrast_marks_nothing(shown):
    images = np.full((1, 4, 4), shown, np.uint8)
    assert activations(np.ones((1, 4, 4)), [(0, 0, 4, 4)], images).on_slices((4, 4)).area is None


@pytest.fixture
def source(tmp_path):
    return Slices(read_image(ex.save_series(ex.ct_slices(), tmp_path)))


def test_heat_and_outline_are_drawn_in_true_proportions(source):
    spot = np.zeros((1, 21, 27))
    spot[0, 3:7, 18:22] = 1
    heat = activations(spot, [(0, 0, 21, 27)], slices=[2]).on_slices((21, 27))
    (view,) = heat_views(source, None, heat)
    assert view.name == "slice 10"
    for jpeg in (view.outlined, view.heated):
        coloured = np.ptp(np.array(Image.open(io.BytesIO(jpeg))), axis=2) > 60
        # Pixels of 0.9 x 0.7 mm make this slice a square.
        assert centre(coloured) / SLICE_PX == pytest.approx((5 / 21, 20 / 27), abs=0.01)


def test_shares_go_to_the_slices_that_a_long_nodule_was_sampled_on(source):
    mask = Mask(slices=tuple(range(1, 10)), voxels=np.repeat(ex.LESION[5:6], 9, axis=0))
    views = swin_views(source, mask, [0.3, None, 0.7])
    assert [(view.name, view.share) for view in views] == [("slice 4", 0.7), ("slice 10", 0.3)]
