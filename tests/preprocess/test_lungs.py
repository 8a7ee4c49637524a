import numpy as np
import pytest

from shared_models.ct.case import Case
from shared_models.ct.lesion import read_lesion
from shared_models.ct.scan import Lesion, Picture
from shared_models.preprocess.lungs import segment_lesion, segment_scan
from shared_models.study.preprocessing import Preprocess
from tests.preprocess.drawn import Chest, dice, scan_of


def test_3d_tells_the_diaphragm_from_a_tumour_and_drops_stomach_gas():
    chest = Chest((2.0, 2.0))
    disc, gas = chest.ellipse(0, -72, 22, 22), chest.ellipse(0, 72, 25, 25)
    abdomen = np.where(chest.body, 30, chest.hu)
    solid = np.where(disc, 30, chest.hu)
    hu = [np.where(gas, -900, abdomen), abdomen, solid, chest.hu, solid, chest.hu]
    lungs = segment_scan(scan_of(hu, chest.pixel_mm), Preprocess())
    assert not lungs[:2].any()
    assert lungs[2][disc].mean() < 0.05
    assert lungs[4][disc].all()


@pytest.mark.parametrize("window_hu", [(-1350, 150), (-1200, 400), (-1000, 1000)])
def test_a_picture_in_any_wide_window_gives_the_same_lungs(window_hu, tmp_path):
    chest = Chest((1.5, 1.5))
    grey = np.interp(chest.hu, window_hu, (0, 255)).astype(np.uint8)
    grey[~chest.ellipse(0, 0, 200, 200)] = 0
    lesion = Lesion(image=Picture(source=tmp_path, grey=grey), slices=(0,))
    assert dice(segment_lesion(lesion, [0], Preprocess())[0], chest.lungs) > 0.99


@pytest.mark.slow
def test_a_real_scan_has_two_unbroken_lungs_without_trachea(series):
    scan = read_lesion(Case(case_id="a", patient_id="a", image=series("lidc-0012"))).image
    lungs = segment_scan(scan, Preprocess())
    for side in (lungs[:, :, :256], lungs[:, :, 256:]):
        areas = side.sum(axis=(1, 2))
        assert areas.max() > 20_000
        assert (areas[1:-1] > 0.8 * np.minimum(areas[:-2], areas[2:]) - 200).all()
    hu = scan.read_hu(range(len(lungs)))
    assert -900 < np.median(hu[lungs]) < -750
    # Above the apices, the only air in the body is the trachea's.
    assert not lungs[-5:].any()
