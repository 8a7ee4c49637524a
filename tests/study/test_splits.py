from collections import Counter

import pytest

from shared_models.study.file import make_study
from shared_models.study.plan import plan
from shared_models.study.splits import Split, split_of

PATIENTS = [f"p{number}" for number in range(5000)]


def test_each_patient_is_tested_in_exactly_one_fold():
    study = make_study({})
    for patient in PATIENTS[:500]:
        assert [split_of(study, patient, fold) for fold in range(5)].count(Split.TEST) == 1


def test_splits_have_the_shares_that_the_study_states():
    shares = {"ivista": {"fusion": {"held_out": 0.25}}, "simulation": {"labelled_share": 0.8}}
    study = make_study({"split": {"folds": 4, "validation": 0.2}, **shares})
    counts = Counter(split_of(study, patient, 0) for patient in PATIENTS)
    shares = [0.36, 0.12, 0.15, 0.25, 0.12]
    assert [counts[split] / len(PATIENTS) for split in Split] == pytest.approx(shares, abs=0.02)


def test_only_the_seed_moves_the_test_patients():
    def tested(stated):
        study = make_study(stated)
        return {p for p in PATIENTS[:200] if split_of(study, p, 0) is Split.TEST}

    assert tested({}) == tested({"recipe": "demo", "models": ["kdbbn"], "name": "other"})
    assert tested({}) != tested({"seed": 1})


@pytest.mark.parametrize("recipe", ["paper", "default", "demo"])
def test_jobs_follow_those_they_need_and_learn_from_training_patients(recipe):
    earlier = set()
    for job in plan(make_study({"recipe": recipe})).values():
        assert job.needs <= earlier
        assert set(job.learns_from) <= {Split.TRAIN, Split.FUSION}
        earlier.add(job.name)
    assert {"ivista", "swin", "cae", "radiomics", "kdbbn", "kdbbn_teacher"} <= earlier


def test_each_repeat_tests_every_patient_once_on_folds_of_its_own():
    study = make_study({"split": {"folds": 3, "cross_validate": True, "repeats": 2}})
    tested = [{p for p in PATIENTS[:200] if split_of(study, p, f) is Split.TEST} for f in range(6)]
    for repeat in (tested[:3], tested[3:]):
        assert sorted(p for fold in repeat for p in fold) == sorted(PATIENTS[:200])
    assert all(len(first & second) < 40 for first in tested[:3] for second in tested[3:])
