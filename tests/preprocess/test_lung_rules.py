import numpy as np
import pytest

from shared_models.preprocess.lung_rules import segment_slice
from tests.preprocess.drawn import Chest, dice


@pytest.mark.parametrize("pixel_mm", [(0.7, 0.7), (2.4, 2.4), (0.8, 1.6)])
def test_lungs_are_found_and_couch_and_trachea_dropped(pixel_mm):
    chest = Chest(pixel_mm)
    lungs = segment_slice(chest.hu, pixel_mm)
    assert dice(lungs, chest.lungs) > 0.99
    assert not lungs[chest.trachea | chest.couch].any()


def test_a_trachea_that_leaks_into_a_lung_is_dropped():
    chest = Chest()
    chest.hu[chest.ellipse(-10, -16, 4, 6) & ~chest.trachea] = -600
    lungs = segment_slice(chest.hu, chest.pixel_mm)
    assert not lungs[chest.trachea].any()
    assert dice(lungs, chest.lungs) > 0.99


def test_foam_between_the_back_and_a_thick_couch_is_dropped():
    chest = Chest()
    chest.hu[(chest.y > 100) & ~chest.body] = -920
    chest.hu[(abs(chest.y - 160) < 20) & (abs(chest.x) < 120)] = 300
    assert dice(segment_slice(chest.hu, chest.pixel_mm), chest.lungs) > 0.99


def test_air_trapped_beside_an_arm_is_dropped():
    chest = Chest()
    chest.hu[chest.ellipse(0, 175, 70, 24)] = 30
    pocket = chest.ellipse(0, 163, 30, 6)
    chest.hu[pocket] = -1000
    assert not segment_slice(chest.hu, chest.pixel_mm)[pocket].any()


def test_lungs_that_touch_at_the_front_leave_the_heart_out():
    chest = Chest()
    chest.hu[chest.ellipse(-60, 0, 4, 50) | chest.ellipse(60, 0, 4, 50)] = -830
    assert not segment_slice(chest.hu, chest.pixel_mm)[chest.ellipse(20, 0, 12, 10)].any()


@pytest.mark.parametrize("edge", ["image", "padding"])
def test_lungs_cut_open_by_the_field_of_view_are_found(edge):
    chest = Chest()
    if edge == "image":
        hu, expected = chest.hu[:, 90:-90], chest.lungs[:, 90:-90]
    else:
        seen = chest.ellipse(0, 0, 115, 115)
        hu, expected = np.where(seen, chest.hu, -1000), chest.lungs & seen
    assert dice(segment_slice(hu, chest.pixel_mm), expected) > 0.97


def test_lungs_that_lie_mostly_outside_the_hull_of_the_mediastinum_are_found():
    chest = Chest()
    seen = chest.ellipse(0, 0, 70, 110)
    hu = np.where(seen, chest.hu, -1000)
    assert dice(segment_slice(hu, chest.pixel_mm), chest.lungs & seen) > 0.95


@pytest.mark.parametrize("hu", [-1000, 30])
def test_an_even_slice_has_no_lungs(hu):
    assert not segment_slice(np.full((128, 128), hu, np.float32), (3, 3)).any()


def test_a_trachea_that_dents_a_lung_is_not_taken_for_a_nodule():
    chest = Chest()
    lumen = chest.ellipse(30, -22, 7, 7)
    chest.hu[chest.ellipse(30, -22, 10, 10)], chest.hu[lumen] = 30, -1000
    assert not segment_slice(chest.hu, chest.pixel_mm)[lumen].any()
