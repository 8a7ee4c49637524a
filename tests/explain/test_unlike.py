import numpy as np
import pytest

from shared_models.ct.lesion import read_lesion
from shared_models.ct.sheet import read_sheet
from shared_models.explain.unlike import Features, unlike_spacing, unlike_training
from shared_models.preprocess.radiomics import radiomic_features
from shared_models.study.preprocessing import Preprocess


def features(width, distances_sd, **options):
    values = np.full(width, 100.0)
    values[: len(distances_sd)] += 10 * np.array(distances_sd)
    mean, sd = np.full(width, 100.0), np.full(width, 10.0)
    return Features(what="things", values=values, mean=mean, sd=sd, **options)


def test_a_far_value_is_named_with_its_side():
    found = features(36, [5.9, 7, -9], names=tuple(f"f{n}" for n in range(36)))
    assert unlike_training([features(36, [5.9] * 36), found]) == [
        "2 of 36 things lie over 6 SD from the training mean (f2 -9.0, f1 +7.0)."
    ]


def test_among_hundreds_of_features_a_stray_one_is_no_flag():
    assert unlike_training([features(500, [50] * 9), features(500, [7] * 10)]) == [
        "10 of 500 things lie over 6 SD from the training mean."
    ]


@pytest.mark.slow
def test_few_real_nodules_are_flagged_against_other_real_nodules(data):
    labels = {"benign": "benign", "malignant": "malignant"}
    cases = read_sheet(data / "lidc-nodules" / "cases.csv", labels).cases[::2]
    lesions = map(read_lesion, cases)
    table = np.array(
        [[*radiomic_features(x.image, x.mask, Preprocess()).values()] for x in lesions]
    )
    training, new = np.array_split(table, [250])
    spread = {"mean": training.mean(axis=0), "sd": training.std(axis=0)}
    flags = [unlike_training([Features(what="", values=row, **spread)]) for row in new]
    assert np.mean([bool(found) for found in flags]) < 0.05


def test_a_slice_spacing_that_training_never_had_is_flagged():
    trained = ("up to 1 mm", "1 to 1.5 mm")
    (flag,) = unlike_spacing("over 5 mm", trained)
    assert "is over 5 mm; in training it was up to 1 mm, 1 to 1.5 mm" in flag
    for spacing, known in (("up to 1 mm", trained), ("not recorded", trained), ("over 5 mm", ())):
        assert not unlike_spacing(spacing, known)
