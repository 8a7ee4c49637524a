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
