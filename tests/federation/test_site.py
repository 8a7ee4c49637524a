import os
import subprocess
import sys
from dataclasses import replace

import pytest
from flwr.app import Message

import client.site
import client.tasks
from shared_models.errors import LungFedError
from shared_models.evaluation.calibration import Calibration
from shared_models.exchange.request import DeclinedError, Failure, Parcel, Request, Task
from shared_models.exchange.wire import MESSAGE_TYPE, parcel_content
from shared_models.preprocess.cache import RefusedCase
from shared_models.study.file import amend
from simulations.local_engine import LocalGrid, client_app_of
from tests.made_up import federation, make_cohorts, tiny_study

STUDY = tiny_study(models=["kdbbn"], distillation={"models": []})
TASK = {
    "job": "kdbbn",
    "stage": "branches",
    "action": "train",
    "step": 0,
    "weights": "0" * 64,
    "frozen": {},
    "group_counts": (1, 1, 1),
}


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    return make_cohorts(tmp_path_factory.mktemp("cases"), STUDY)[0]


def request_to(site, **changes):
    census = {"purpose": "census", "study": site.study.digest, "run": site.study.run_id}
    return Parcel(Request(**census | {"fold": 0, "round": 0} | changes))


def failure_of(site, **changes):
    with pytest.raises(DeclinedError) as declined:
        site.answer(request_to(site, **changes))
    return declined.value.failure


@pytest.mark.parametrize(
    ("change", "failure"),
    [
        ({}, Failure.MISSING_WEIGHTS),
        ({"job": "swin"}, Failure.BAD_REQUEST),
        ({"step": 2}, Failure.BAD_REQUEST),
        ({"stage": "fusion"}, Failure.BAD_REQUEST),
        ({"action": "test"}, Failure.BAD_REQUEST),
        ({"action": "test", "stage": "evaluation"}, Failure.BAD_REQUEST),
        ({"action": "alone", "stage": "evaluation"}, Failure.BAD_REQUEST),
        ({"action": "measure"}, Failure.BAD_REQUEST),
        ({"action": "calibrate", "stage": "calibration", "step": 1}, Failure.BAD_REQUEST),
        ({"group_counts": (1, 1)}, Failure.BAD_REQUEST),
        ({"frozen": {"swin": "0" * 64}}, Failure.BAD_REQUEST),
    ],
)
def test_a_task_outside_the_studys_plan_is_declined(tmp_path, cohorts, change, failure):
    site = federation(tmp_path, STUDY, cohorts).sites[0]
    site.answer(request_to(site))
    assert failure_of(site, purpose="tasks", round=1, tasks=(Task(**TASK | change),)) is failure


def test_another_study_is_declined(tmp_path, cohorts):
    site = federation(tmp_path, STUDY, cohorts).sites[0]
    assert failure_of(site, study=tiny_study().digest) is Failure.OTHER_STUDY


def test_a_run_freezes_its_cohort_until_an_amendment(tmp_path, cohorts):
    site = federation(tmp_path, STUDY, cohorts).sites[0]
    site.answer(request_to(site))
    changed = cohorts | {"a": replace(cohorts["a"], cases=cohorts["a"].cases[1:])}
    for purpose in ("check", "census"):
        later = federation(tmp_path, STUDY, changed).sites[0]
        assert failure_of(later, purpose=purpose) is Failure.COHORT_CHANGED
    amended = federation(tmp_path, amend(STUDY, {"amendment": 1}), changed).sites[0]
    assert amended.answer(request_to(amended))
    assert failure_of(site) is Failure.OUT_OF_ORDER


def test_an_approval_buys_each_step_once_even_across_restarts_and_amendments(tmp_path, cohorts):
    federation(tmp_path, STUDY, cohorts).run()
    site = federation(tmp_path, STUDY, cohorts).sites[0]
    test = TASK | {"action": "test", "stage": "evaluation"}
    test["calibration"] = Calibration.unfitted([1 / 3] * 3, [1] * 3)
    for again in (TASK, test):
        asked = {"purpose": "tasks", "tasks": (Task(**again),), "round": 99}
        assert failure_of(site, **asked) is Failure.OUT_OF_ORDER
    assert failure_of(site, round=99) is Failure.OUT_OF_ORDER
    assert failure_of(site, fold=1) is Failure.BAD_REQUEST
    assert failure_of(site, run="0" * 16) is Failure.BAD_REQUEST
    amended = federation(tmp_path, amend(STUDY, {"amendment": 1}), cohorts).sites[0]
    amended.answer(request_to(amended, round=98))
    asked = {"purpose": "tasks", "tasks": (Task(**TASK),), "round": 99}
    assert failure_of(amended, **asked) is Failure.OUT_OF_ORDER


def test_training_refuses_to_start_while_a_case_is_refused(tmp_path, cohorts):
    incomplete = {"a": replace(cohorts["a"], refused=(RefusedCase(case_id="lost"),))}
    with pytest.raises(LungFedError, match="lost"):
        federation(tmp_path, STUDY, incomplete)


def test_a_failure_leaves_as_a_code_and_its_text_stays(tmp_path, cohorts, monkeypatch):
    def fail(*arguments):
        raise KeyError("/scans/secret-name")

    monkeypatch.setattr(client.site, "take_census", fail)
    site = federation(tmp_path, STUDY, cohorts).sites[0]
    grid = LocalGrid([client_app_of(site)])
    grid.identify()
    message = Message(parcel_content(request_to(site)), *grid.get_node_ids(), MESSAGE_TYPE)
    (reply,) = grid.send_and_receive([message])
    assert (reply.error.code, reply.error.reason) == (Failure.INTERNAL, "INTERNAL")
    assert not reply.has_content()
    assert "secret-name" in (site.folder / "errors.log").read_text()


def test_divergence_stops_the_run_without_naming_the_site(tmp_path, cohorts, monkeypatch):
    def diverge(network, *arguments, **options):
        network.head.weight.data[0, 0] = float("nan")

    monkeypatch.setattr(client.tasks, "train_round", diverge)
    with pytest.raises(LungFedError, match="diverged at a site"):
        federation(tmp_path, STUDY, cohorts).run()
    assert "not finite" in (tmp_path / "sites" / "a" / "errors.log").read_text()
    assert "refusal" not in (tmp_path / "sites" / "a" / "audit.jsonl").read_text()


def test_a_site_that_forgets_everything_catches_up(tmp_path, cohorts):
    steady = federation(tmp_path / "steady", STUDY, cohorts).run()
    run = federation(tmp_path / "forgetful", STUDY, cohorts)

    def forgetful(message, context):
        return client_app_of(federation(run.folder, STUDY, cohorts).sites[0])(message, context)

    run.run([forgetful, client_app_of(run.sites[1])])
    assert run.digests() == steady.digests()
    assert run.state.record.traffic.bytes_to_sites > steady.state.record.traffic.bytes_to_sites


@pytest.mark.slow
@pytest.mark.parametrize("module", ["client.app", "server.app", "simulations.local_engine"])
def test_flowers_telemetry_is_off_however_it_is_first_imported(module):
    code = f"import {module}, flwr.supercore.telemetry as t; print(t.FLWR_TELEMETRY_ENABLED)"
    environment = {name: value for name, value in os.environ.items() if "FLWR" not in name}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).strip() == b"0"
