import numpy as np
import pytest

from shared_models.preprocess.lung_rules import segment_slice
from tests.preprocess.drawn import Chest


def kept_share(degrees, radius_mm, depth_mm):
    """Of a nodule centred `depth_mm` inside the left lung's pleura; 0 degrees is lateral."""
    chest, angle = Chest(), np.radians(degrees)
    y_mm, x_mm = (80 - depth_mm) * np.sin(angle), 72 + (55 - depth_mm) * np.cos(angle)
    nodule = chest.add_nodule(y_mm, x_mm, radius_mm)
    return segment_slice(chest.hu, chest.pixel_mm)[nodule].mean()


@pytest.mark.parametrize("degrees", range(0, 360, 60))
@pytest.mark.parametrize("radius_mm", [4, 8, 12])
def test_a_nodule_that_touches_the_pleura_is_kept(degrees, radius_mm):
    assert kept_share(degrees, radius_mm, depth_mm=0.7 * radius_mm) > 0.85


@pytest.mark.parametrize("degrees", [-45, 0, 45])
@pytest.mark.parametrize("radius_mm", [8, 20, 30])
def test_a_tumour_with_a_broad_base_on_the_ribs_is_kept(degrees, radius_mm):
    assert kept_share(degrees, radius_mm, depth_mm=0) > 0.8


def test_the_heart_is_not_taken_for_a_tumour():
    chest = Chest()
    heart = chest.add_nodule(-25, 15, 40)
    assert segment_slice(chest.hu, chest.pixel_mm)[heart].mean() < 0.02


def test_the_trunk_of_a_vessel_tree_is_left_out_but_not_its_branches_or_a_mass_on_it():
    chest = Chest()
    trunk = (abs(chest.y - 20) < 7) & (chest.x > 0) & (chest.x < 50) & chest.lungs
    branches = chest.ellipse(20, 50, 40, 3) | chest.ellipse(20, 70, 3, 25)
    chest.hu[trunk | branches] = 30
    lungs = segment_slice(chest.hu, chest.pixel_mm)
    assert lungs[trunk & (chest.x < 35)].mean() < 0.3
    assert lungs[branches].mean() > 0.95
    mass = chest.add_nodule(20, 33, 13)
    assert segment_slice(chest.hu, chest.pixel_mm)[mass].mean() > 0.85


def test_a_pleural_nodule_with_branches_is_no_hilum():
    chest = Chest()
    nodule = chest.add_nodule(25, 118, 9)
    chest.hu[chest.ellipse(25, 85, 4, 35) | chest.ellipse(25, 85, 40, 4)] = 30
    assert segment_slice(chest.hu, chest.pixel_mm)[nodule].mean() > 0.85
