"""Cross-validation, the federated methods, the baselines and the papers' ablations."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import client.tasks
import server.aggregation
import server.app
import server.public_jobs
from client.own_report import write_own_report
from server.outputs import results_of
from server.watch import rounds_left
from shared_models.bundle.model import SavedModel
from shared_models.errors import LungFedError
from shared_models.evaluation.credits import Credit
from shared_models.evaluation.results import read_results
from shared_models.preprocess.cache import Cohort
from shared_models.study.file import amend
from shared_models.study.splits import Split, split_of
from shared_models.terminal import silent
from simulations.pooled import with_pooled
from simulations.splitting import with_held_back
from tests.made_up import federation, make_cases, make_cohorts, tiny_study

HEAD = {"trainable": "head", "rounds": 2, "learning_rate": 0.01}
KDBBN = tiny_study(models=["kdbbn"], kdbbn=HEAD, distillation={"models": []})
CROSSED = amend(KDBBN, {"split": {"folds": 3, "cross_validate": True}})


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    return make_cohorts(tmp_path_factory.mktemp("cases"), tiny_study())


def every_case(cohorts):
    return [case for cohort in cohorts.values() for case in cohort.cases]


def own_rows(run):
    folders = [write_own_report(site.folder, run.study, site.cohort) for site in run.sites]
    return [row for f in folders for p in f.glob("*.csv") for row in csv.DictReader(p.open())]


def auc_of(rows, cases, name):
    labels = {case.case_id: case.label for case in cases}
    return np.mean(
        [
            roc_auc_score(
                [labels[row["case_id"]] == group for row in rows],
                [float(row[f"{name}_{group}"]) for row in rows],
            )
            for group in ("AIS", "MIA", "IAC")
        ]
    )


def test_cross_validation_scores_every_lesion_once_a_repeat_as_scikit_learn_would(
    tmp_path, cohorts
):
    study = amend(CROSSED, {"split": {"repeats": 2}, "baselines": {"alone": True}})
    run = federation(tmp_path, study, cohorts[0])
    foreseen = rounds_left(run.study, run.state.record)
    rows, cases, results = own_rows(run.run()), every_case(cohorts[0]), read_results(tmp_path)
    assert sorted(row["case_id"] for row in rows) == sorted(2 * [case.case_id for case in cases])
    assert (len(results.folds), results.traffic.rounds) == (6, foreseen)
    for name in ("kdbbn", "kdbbn_alone"):
        assert results.models[name].auc == pytest.approx(auc_of(rows, cases, name), abs=0.001)
    assert results.differences["kdbbn"].keys() == {"kdbbn_alone"}


def test_nothing_that_a_fold_learns_depends_on_its_test_patients(tmp_path, cohorts, monkeypatch):
    """Those of the last fold are given other scans and labels, which earlier folds train on."""
    study = amend(tiny_study(kdbbn=HEAD), {"split": {"folds": 2, "cross_validate": True}})
    others = iter(make_cases(tmp_path / "others", study, "x", 80, seed=1))

    def swapped(case):
        if split_of(study, case.patient_id, 1) is not Split.TEST:
            return case
        return replace(next(others), case_id=case.case_id, patient_id=case.patient_id)

    monkeypatch.setattr(server.app, "write_outputs", lambda *_: None)
    changed = {name: Cohort(cases=tuple(map(swapped, c.cases))) for name, c in cohorts[0].items()}
    one, other = (
        federation(tmp_path / name, study, sites, cohorts[1]).run()
        for name, sites in (("one", cohorts[0]), ("other", changed))
    )
    assert one.state.record.model != other.state.record.model
    assert one.digests() == other.digests()
    assert one.state.record.calibration == other.state.record.calibration


def test_a_cross_validation_with_fedadam_resumes_after_any_step(tmp_path, cohorts, monkeypatch):
    study = amend(CROSSED, {"federation": {"method": "fedadam"}})
    steady, save = (
        federation(tmp_path / "steady", study, cohorts[0]).run(),
        server.app.save_checkpoint,
    )

    def save_and_stop(state, folder):
        save(state, folder)
        raise InterruptedError

    monkeypatch.setattr(server.app, "save_checkpoint", save_and_stop)
    for _ in range(steady.state.record.traffic.rounds):
        with pytest.raises(InterruptedError):
            federation(tmp_path, study, cohorts[0]).run()
    resumed = federation(tmp_path, study, cohorts[0]).run()
    assert resumed.state.record.scores == steady.state.record.scores


def test_a_later_fold_that_lacks_a_class_is_refused_before_any_training(tmp_path, cohorts):
    def stays(case):
        return case.label != "MIA" or split_of(CROSSED, case.patient_id, 2) is not Split.TEST

    fewer = {name: Cohort(cases=tuple(filter(stays, c.cases))) for name, c in cohorts[0].items()}
    run = federation(tmp_path, CROSSED, fewer)
    with pytest.raises(LungFedError, match="no MIA lesion among the test patients of fold 3"):
        run.run()
    assert run.state.record.traffic.rounds == 3


def test_fedadam_follows_its_equations_and_fedprox_reaches_the_sites(
    tmp_path, cohorts, monkeypatch
):
    steps, real = [], server.aggregation._adam_step

    def noting(*arguments):
        steps.append((arguments[-1], real(*arguments)))
        return steps[-1][1]

    monkeypatch.setattr(server.aggregation, "_adam_step", noting)
    study = amend(KDBBN, {"kdbbn": {"schedule": "constant"}})
    runs = [
        federation(tmp_path / m, amend(study, {"federation": {"method": m, "mu": 5}}), cohorts[0])
        for m in ("fedavg", "fedprox", "fedadam")
    ]
    assert len({run.run().digests()["kdbbn"] for run in runs}) == 3
    assert all(run.state.record.scores["kdbbn"].auc > 0.8 for run in runs)
    (first, _), (second, taken) = steps
    mean = (0.09 * first + 0.1 * second) / 0.19
    square = (0.0099 * first**2 + 0.01 * second**2) / 0.0199
    np.testing.assert_allclose(taken, 0.03 * mean / (square**0.5 + 0.001), rtol=1e-3, atol=1e-7)


def test_a_site_alone_owes_nothing_to_the_others_and_pooled_is_all_in_one_place(tmp_path, cohorts):
    study = amend(KDBBN, {"baselines": {"alone": True}, "simulation": {"pooled": True}})
    run = federation(tmp_path / "two", study, cohorts[0]).run()
    apart = federation(tmp_path / "a", study, {"a": cohorts[0]["a"]}).run()
    for together, alone in zip(own_rows(run), own_rows(apart), strict=False):
        assert together["kdbbn_alone_MIA"] == alone["kdbbn_alone_MIA"]
        assert together["kdbbn_MIA"] != alone["kdbbn_MIA"]

    results = with_pooled(
        results_of(run.study, run.state), run.bench, run.state, cohorts[0], silent
    )
    as_one = federation(tmp_path / "one", study, {"a": Cohort(cases=tuple(every_case(cohorts[0])))})
    pooled, expected = (
        results.models["kdbbn_pooled"],
        as_one.run().state.record.scores["kdbbn_alone"],
    )
    assert (pooled.auc, pooled.brier) == pytest.approx((expected.auc, expected.brier), abs=1e-4)

    same = with_pooled(
        results_of(apart.study, apart.state),
        apart.bench,
        apart.state,
        {"a": cohorts[0]["a"]},
        silent,
    )
    assert same.models["kdbbn_pooled"].minus(same.models["kdbbn_alone"]).interval == (0, 0)


def test_a_site_without_a_class_or_any_training_patient_still_reports_alone(tmp_path, cohorts):
    study = amend(KDBBN, {"baselines": {"alone": True}})
    cases = make_cases(tmp_path, study, "c", 12, labels=["IAC"])
    untrained = tuple(c for c in cases if split_of(study, c.patient_id, 0) is Split.TEST)
    sites = cohorts[0] | {"c": Cohort(cases=cases), "d": Cohort(cases=untrained)}
    scores = federation(tmp_path, study, sites).run().state.record.scores
    assert scores["kdbbn_alone"].lesions == scores["kdbbn"].lesions


def test_each_site_is_left_with_the_coordinators_model(tmp_path, cohorts):
    credit = Credit(collection="CPTAC-LUAD", doi="10.7937/x", licence="CC BY 4.0", scans=3)
    run = federation(tmp_path, CROSSED, cohorts[0]).run(credits=[credit])
    cards = [path.read_text() for path in tmp_path.rglob("model/README.md")]
    assert ["3 scans of CPTAC-LUAD" in card for card in cards] == [True] * 3
    ours, theirs = (
        SavedModel.load(folder) for folder in (tmp_path, *(tmp_path / "sites/b/runs").iterdir())
    )
    assert ours.calibration == theirs.calibration
    assert [w.digest for w in ours.weights.values()] == [w.digest for w in theirs.weights.values()]
    assert ours.weights["kdbbn"].digest != run.digests()["kdbbn"]  # The last fold's.


def test_held_back_labels_are_never_read_and_their_scans_serve_only_their_training_folds(
    tmp_path, cohorts, monkeypatch
):
    changes = {"distillation": {"models": ["kdbbn"]}, "simulation": {"labelled_share": 0.6}}
    study, cases = amend(CROSSED, changes), every_case(cohorts[0])
    patients, seen = {case.file: case.patient_id for case in cases}, set()
    pool = with_held_back(cohorts[1], Cohort(cases=cases), study)
    run = federation(tmp_path, study, cohorts[0], pool)
    for job in (run.bench.jobs["kdbbn_student"], run.bench.jobs["kdbbn_m1"]):
        assert {*cohorts[1].cases} <= {*server.public_jobs.pool_for(study, job, pool.cases, 1)}
    for party in (client.tasks, server.public_jobs):

        def noting(network, examples, *_, party=party, **__):
            fold = run.state.record.fold
            seen.update(
                (party, split_of(study, patients[e.file], fold))
                for e in examples
                if e.file in patients
            )

        monkeypatch.setattr(party, "train_round", noting)
    run.run()
    assert seen == {(client.tasks, Split.TRAIN), (server.public_jobs, Split.UNLABELLED)}


@pytest.mark.slow
def test_each_of_kdbbns_ablations_trains_another_model(tmp_path, cohorts, monkeypatch):
    monkeypatch.setattr(server.app, "write_outputs", lambda *_: None)
    extractors = ("sroi_black", "sroi_white", "crop_1", "crop_2", "crop_3")
    ablations = [
        {},
        {"alpha": 0},
        {"alpha": 0, "beta": [1, 0, 0, 0, 0, 0]},
        {"alpha_schedule": "parabolic"},
        *({"alpha": 1, "image": image} for image in ("crf", *extractors)),
    ]
    base = tiny_study(models=["kdbbn"], kdbbn={"keep": "last"}, distillation={"models": []})
    digests = {
        federation(tmp_path / str(number), amend(base, {"kdbbn": one}), cohorts[0])
        .run()
        .digests()["kdbbn"]
        for number, one in enumerate(ablations)
    }
    assert len(digests) == len(ablations)


def interrupted(folder, study, cohorts, when):
    run = federation(folder, study, *cohorts)

    def stop():
        if when(run.state):
            raise InterruptedError

    with pytest.raises(InterruptedError):
        run.run(on_step=stop)


def test_a_site_swapped_between_folds_is_not_named_on_the_first_folds_model(tmp_path, cohorts):
    interrupted(tmp_path, CROSSED, cohorts, lambda state: state.record.fold == 1)
    later = amend(CROSSED, {"amendment": 1, "roster": [{"name": "a"}, {"name": "c"}]})
    run = federation(
        tmp_path, later, make_cohorts(tmp_path, later)[0] | {"a": cohorts[0]["a"]}, cohorts[1]
    ).run()
    assert "Sites: a, b." in (tmp_path / "model" / "README.md").read_text()
    assert [period.sites for period in read_results(tmp_path).participation] == [
        ["a", "b"],
        ["a", "c"],
    ]
    steps = json.loads(next(run.sites[0].folder.glob("keys/journal/*")).read_text())["steps"]
    assert {"measure kdbbn 0 of fold 0", "calibrate kdbbn 0 of fold 0"} <= steps.keys()


def test_after_an_amendment_the_branches_are_weighed_on_the_same_patients(tmp_path, cohorts):
    changes = {
        "models": ["ivista"],
        "distillation": {"models": []},
        "ivista": {"cae": {"rounds": 4}},
    }
    study = tiny_study(**changes)
    interrupted(tmp_path, study, cohorts, lambda state: state.is_done("swin"))
    run = federation(tmp_path, amend(study, {"amendment": 1}), *cohorts).run()
    assert any(one.superseded for one in run.state.record.jobs["swin"].learning.history)
