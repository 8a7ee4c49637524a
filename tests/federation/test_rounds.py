import json
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
import torch
from flwr.app import RecordDict

import client.tasks
import client.trial
import server.app
import server.public_jobs
from server.aggregation import first_ranges
from shared_models.bundle.networks import as_examples, build_network
from shared_models.bundle.workbench import Workbench
from shared_models.errors import LungFedError
from shared_models.exchange.codec import DOWNLINK_LIMIT, Layout
from shared_models.exchange.request import Failure
from shared_models.exchange.vector import code_limit
from shared_models.exchange.weights import Weights
from shared_models.exchange.wire import buffer_content, buffer_of
from shared_models.preprocess.cache import Cohort
from shared_models.study.plan import plan
from shared_models.study.splits import Split, split_of
from simulations.local_engine import client_app_of
from tests.made_up import federation, make_cases, make_cohorts, tiny_study

UNDISTILLED = {"distillation": {"models": []}}


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    return make_cohorts(tmp_path_factory.mktemp("cases"), tiny_study())


@pytest.fixture(scope="module")
def finished(tmp_path_factory, cohorts):
    return federation(tmp_path_factory.mktemp("run"), tiny_study(), *cohorts).run()


def cases_in(split, study, cohorts):
    cases = [case for cohort in cohorts.values() for case in cohort.cases]
    return [case for case in cases if split_of(study, case.patient_id, 0) is split]


def test_one_federated_step_of_full_batch_sgd_is_the_pooled_step(tmp_path, monkeypatch):
    step = {"rounds": 1, "optimiser": "sgd", "batch_size": 1000, "learning_rate": 1.0}
    step["keep"] = "last"
    plain = {"weight_decay": 0.0, "augment": False, "dropout": 0.0}
    unused = {
        name: {"rounds": 0} for name in ("cae_pretraining", "cae_finetuning", "cae", "fusion")
    }
    study = tiny_study(
        "abc", models=["ivista"], ivista={"swin": step | plain, **unused}, **UNDISTILLED
    )
    mixes = {"a": (45, ["AIS"]), "b": (30, ["IAC", "IAC", "MIA"]), "c": (9, ["IAC"])}
    cohorts = {
        name: Cohort(cases=make_cases(tmp_path, study, name, patients, labels=labels))
        for name, (patients, labels) in mixes.items()
    }
    run, job = federation(tmp_path, study, cohorts), plan(study)["swin"]
    network = build_network(study, job)
    before = Weights.of(network)
    run.state.begin(job, before)
    run.run()

    examples = as_examples(cases_in(Split.TRAIN, study, cohorts), study, job)
    network.assess(network.batch(examples))[0].mean().backward()
    pooled = -torch.cat([p.grad.flatten() for p in network.parameters()]).numpy()
    layout = Layout(network)
    federated = layout.difference(run.state.result("swin"), before)
    up = 3 * first_ranges(study, job, layout, len(examples)) / code_limit(3)
    down = (layout.peaks(pooled) + up) / DOWNLINK_LIMIT
    tolerance = (up + down).repeat(layout.block_sizes)
    assert (np.abs(federated - pooled) <= tolerance).all()
    assert (np.abs(pooled) > 10 * tolerance).sum() > 20


def test_no_patient_is_in_two_splits_in_any_stage(tmp_path, cohorts, monkeypatch):
    """Watches what is really trained on, validated and scored, at the sites and the server."""
    every = [case for cohort in (*cohorts[0].values(), cohorts[1]) for case in cohort.cases]
    patient = {case.file: case.patient_id for case in every}
    used, order = defaultdict(set), []

    def watch(owner, name, use):
        real = getattr(owner, name)

        def watched(first, second, *rest, **options):
            lesions, role = (rest[0], use(second)) if owner is Workbench else (second, use(first))
            used[role] |= {patient[lesion.file] for lesion in lesions}
            order.append(role)
            return real(first, second, *rest, **options)

        monkeypatch.setattr(owner, name, watched)

    watch(client.tasks, "train_round", lambda network: type(network).__name__)
    watch(client.tasks, "measure", lambda network: type(network).__name__)
    watch(client.tasks, "assess", lambda network: "validation")
    watch(server.public_jobs, "train_round", lambda network: "public")
    watch(server.public_jobs, "assess", lambda network: "public")
    run = federation(tmp_path, tiny_study(), *cohorts)

    def scoring(job):
        if run.state.record.calibration:
            return "test"
        return "validation" if all(map(run.state.is_done, run.bench.jobs)) else "public"

    watch(Workbench, "logits", scoring)
    run.run()

    validation, test, public = (used.pop(role) for role in ("validation", "test", "public"))
    fusion, kdbbn = used.pop("CrissCrossFusion"), used.pop("BilateralBranchNetwork")
    assert len(used) == 4
    roles = [set().union(*used.values()), fusion, validation, test, public]
    assert all(roles)
    assert sum(map(len, roles)) == len(set().union(*roles)) == len(set(patient.values()))
    assert kdbbn == roles[0] | fusion
    assert order[order.index("test") :] == ["test"] * 2 * 10


def test_the_same_seed_gives_the_same_weights_whatever_the_order_of_rows(
    tmp_path, cohorts, finished
):
    backwards = {name: replace(c, cases=c.cases[::-1]) for name, c in cohorts[0].items()}
    again = federation(tmp_path, tiny_study(), backwards, cohorts[1]).run()
    assert again.digests() == finished.digests()
    assert again.state.record.scores == finished.state.record.scores


def test_another_seed_gives_other_first_weights(tmp_path, cohorts):
    first, second = (federation(tmp_path, tiny_study(seed=seed), *cohorts) for seed in (0, 1))
    same = {job for job, digest in first.digests().items() if digest == second.digests()[job]}
    assert same == {"radiomics", "size"}  # Single layers, which start at zero.


@pytest.mark.slow
def test_a_run_stopped_after_every_step_ends_with_the_same_weights(
    tmp_path, cohorts, finished, monkeypatch
):
    save = server.app.save_checkpoint

    def save_and_stop(state, folder):
        save(state, folder)
        raise InterruptedError

    monkeypatch.setattr(server.app, "save_checkpoint", save_and_stop)
    stops = 0
    while not (tmp_path / "metrics.json").exists():
        try:
            run = federation(tmp_path, tiny_study(), *cohorts).run()
        except InterruptedError:
            stops += 1
    pretraining = finished.state.record.jobs["cae_pretraining"]
    assert stops >= finished.state.record.traffic.rounds + len(pretraining.learning.history)
    assert run.digests() == finished.digests()
    assert len(list((tmp_path / "checkpoint").glob("*.safetensors"))) == len(run.state.weights) + 1


def test_a_checkpoint_serves_only_its_own_study_and_pool(cohorts, finished):
    with pytest.raises(LungFedError, match="another study"):
        federation(finished.folder, tiny_study(seed=1), *cohorts)
    fewer = Cohort(cases=cohorts[1].cases[1:])
    with pytest.raises(LungFedError, match="other public scans"):
        federation(finished.folder, tiny_study(), cohorts[0], fewer).run()


def test_radiomics_are_standardised_over_the_federations_training_lesions(cohorts, finished):
    study = finished.study
    examples = as_examples(
        cases_in(Split.TRAIN, study, cohorts[0]), study, plan(study)["radiomics"]
    )
    features = np.array([example["radiomics"].numpy() for example in examples])
    arrays = finished.state.result("radiomics").arrays
    np.testing.assert_allclose(arrays["mean"], features.mean(0), rtol=1e-6)
    np.testing.assert_allclose(arrays["sd"], features.std(0), rtol=1e-6)


def test_metrics_name_every_model_and_count_every_test_lesion(cohorts, finished):
    models = json.loads((finished.folder / "metrics.json").read_text())["models"]
    assert {"ivista", "swin", "cae", "radiomics", "kdbbn", "kdbbn_teacher"} <= models.keys()
    tested = len(cases_in(Split.TEST, finished.study, cohorts[0]))
    assert {scores["lesions"] for scores in models.values()} == {tested}
    assert models["radiomics"]["auc"] > 0.8


def scripted_losses(monkeypatch, losses):
    """Make the validation loss of each (job, step) what the test says, and note its weights."""
    real, seen = client.tasks.Tasks.validate, {}

    def validate(self, task):
        seen[task.job, task.step] = task.weights
        found = real(self, task)
        return found | {"loss": losses[task.job][task.step] * found["confusion"].sum()}

    monkeypatch.setattr(client.tasks.Tasks, "validate", validate)
    return seen


def test_the_best_round_is_kept_and_patience_ends_a_job(tmp_path, cohorts, monkeypatch):
    seen = scripted_losses(monkeypatch, {"kdbbn": [5, 3, 4, 3, 1, 1]})
    study = tiny_study(models=["kdbbn"], kdbbn={"rounds": 5, "patience": 2}, **UNDISTILLED)
    run = federation(tmp_path, study, *cohorts).run()
    assert len(set(seen.values())) == 4
    assert run.digests()["kdbbn"] == seen["kdbbn", 1]


@pytest.mark.parametrize(("student_loss", "kept"), [(0.5, True), (1, True), (1.5, False)])
def test_the_student_replaces_m2_only_if_it_validates_no_worse(
    tmp_path, cohorts, monkeypatch, student_loss, kept
):
    losses = {"kdbbn_m1": [3, 2], "kdbbn_teacher": [2, 1], "kdbbn": [student_loss]}
    scripted_losses(monkeypatch, losses)
    study = tiny_study(models=["kdbbn"], kdbbn={"rounds": 1})
    run = federation(tmp_path, study, *cohorts).run()
    best = run.digests()
    assert len({best["kdbbn_m1"], best["kdbbn_teacher"], best["kdbbn_student"]}) == 3
    assert best["kdbbn"] == best["kdbbn_student" if kept else "kdbbn_teacher"]
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["distillation"]["kdbbn"]["student_kept"] is kept


def test_a_study_that_distils_without_a_pool_is_refused_before_round_1(tmp_path, cohorts):
    run = federation(tmp_path, tiny_study(), cohorts[0])
    with pytest.raises(LungFedError, match="Distilling kdbbn needs public scans"):
        run.run()
    assert run.state.record.traffic.rounds == 0


def test_the_census_refuses_a_split_that_lacks_a_class(tmp_path, cohorts):
    study = tiny_study()
    gone = {case.case_id for case in cases_in(Split.TEST, study, cohorts[0]) if case.label == "MIA"}
    fewer = {
        name: Cohort(cases=tuple(case for case in cohort.cases if case.case_id not in gone))
        for name, cohort in cohorts[0].items()
    }
    with pytest.raises(LungFedError, match="kdbbn has no MIA lesion among the test patients"):
        federation(tmp_path, study, fewer, cohorts[1]).run()


def test_a_site_without_masks_trains_kdbbn_and_sits_out_ivista(tmp_path, cohorts):
    study = tiny_study("abc", **UNDISTILLED)
    bare = [
        replace(c, inputs=frozenset({"extracts"})) for c in make_cases(tmp_path, study, "c", 12)
    ]
    sites = cohorts[0] | {"c": Cohort(cases=tuple(bare))}
    scores = federation(tmp_path, study, sites, cohorts[1]).run().state.record.scores
    assert scores["ivista"].lesions == len(cases_in(Split.TEST, study, cohorts[0]))
    assert scores["kdbbn"].lesions == len(cases_in(Split.TEST, study, sites))
    assert scores["kdbbn"].lesions > scores["ivista"].lesions


def test_a_site_with_one_test_patient_still_takes_part(tmp_path, cohorts):
    study = tiny_study("abc", models=["kdbbn"], **UNDISTILLED)
    only = cases_in(Split.TEST, study, {"c": Cohort(cases=make_cases(tmp_path, study, "c", 12))})[
        :1
    ]
    sites = cohorts[0] | {"c": Cohort(cases=tuple(only))}
    scores = federation(tmp_path, study, sites).run().state.record.scores
    assert scores["kdbbn"].lesions == len(cases_in(Split.TEST, study, cohorts[0])) + 1


@pytest.mark.parametrize(("before", "after"), [("ab", "abc"), ("abc", "ab")])
def test_an_amendment_keeps_the_training_and_compares_like_with_like(
    tmp_path, monkeypatch, before, after
):
    settings = {"models": ["kdbbn"], "kdbbn": {"rounds": 4}, **UNDISTILLED}
    first, second = tiny_study(before, **settings), tiny_study(after, amendment=1, **settings)
    seen = scripted_losses(monkeypatch, {"kdbbn": [3, 1, 2]})
    with pytest.raises(LungFedError):
        federation(tmp_path, first, make_cohorts(tmp_path, first)[0]).run()
    trained = dict(seen)
    monkeypatch.undo()

    # On the new patients every loss is higher, and the last is the lowest.
    seen = scripted_losses(monkeypatch, {"kdbbn": [None, 8, None, 9, 7]})
    cohorts = make_cohorts(tmp_path, second)[0]
    run = federation(tmp_path, second, cohorts).run()
    assert [seen["kdbbn", step] for step in (1, 3)] == [trained["kdbbn", step] for step in (1, 3)]
    assert run.digests()["kdbbn"] == seen["kdbbn", 4]
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    periods = [(p["first_round"], "".join(p["sites"])) for p in metrics["participation"]]
    assert periods == [(0, before), (4, after)]
    assert metrics["models"]["kdbbn"]["lesions"] == len(cases_in(Split.TEST, second, cohorts))


@pytest.mark.parametrize("fault", ["short", "long", "stale", "no buffer"])
def test_a_bad_reply_is_rejected_and_asked_for_again(tmp_path, cohorts, fault):
    study = tiny_study(models=["kdbbn"], **UNDISTILLED)
    clean = federation(tmp_path / "clean", study, cohorts[0]).run()
    run = federation(tmp_path / "faulty", study, cohorts[0])
    honest, sent, failures = client_app_of(run.sites[0]), [], set()

    def faulty(message, context):
        reply = honest(message, context)
        sent.append(buffer_of(reply.content))
        if len(sent) == 4:
            spoilt = {"short": sent[3][:-1], "long": sent[3] + b"0", "stale": sent[2]}
            assert len(sent[2]) == len(sent[3])
            reply.content = buffer_content(spoilt[fault]) if fault in spoilt else RecordDict()
        return reply

    clients = [faulty, client_app_of(run.sites[1])]
    run.run(clients, on_wait=lambda request, waiting: failures.update(waiting.items()))
    assert ("a", Failure.MALFORMED_REPLY) in failures
    assert run.digests() == clean.digests()


def test_a_model_that_does_not_fit_is_found_before_the_first_round(tmp_path, cohorts, monkeypatch):
    monkeypatch.setattr(
        client.trial, "train_round", lambda *_, **__: torch.empty(2**60, dtype=bool)
    )
    run = federation(tmp_path, tiny_study(), *cohorts)
    with pytest.raises(LungFedError, match="a declined round 0: the model doesn't fit"):
        run.run()
    assert not run.state.record.censuses
