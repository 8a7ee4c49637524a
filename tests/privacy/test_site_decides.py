import json
from dataclasses import replace

import pytest
import tomli_w

from client import audit
from client.checks import check_policy
from client.ledger import charge
from client.own_report import write_own_report
from client.policy import Policy
from shared_models.errors import LungFedError
from shared_models.evaluation.results import read_results
from shared_models.exchange.request import DeclinedError, Request
from shared_models.privacy.accounting import Charge
from tests.deployment.parties import KDBBN_ONLY, Deployment
from tests.made_up import federation, make_cohorts, tiny_study

THREE = ("north", "south", "east")


@pytest.fixture
def parties(tmp_path):
    return Deployment(tmp_path, THREE)


def approve(parties, *options, status=0):
    return parties.hospital("north", "approve", parties.package, "--yes", *options, status=status)


def issue(parties, **changes):
    (parties.server / "study.toml").write_text(tomli_w.dumps(KDBBN_ONLY | changes))
    parties.coordinator("admit")


def set_policy(parties, text):
    (parties.root / "north" / "policy.toml").write_text(text)


def test_three_sites_are_the_fewest_unless_the_site_chooses_otherwise(parties):
    assert "only totals over 3 sites" in approve(parties)
    parties.coordinator("revoke", "east")
    assert "--min-sites 2" in approve(parties, status=2)
    said = approve(parties, "--min-sites", 2)
    assert "east has left" in said
    assert "the other can work out" in said
    assert Policy.read(parties.root / "north").min_sites == 2


def test_a_study_cannot_set_a_sites_policy(parties):
    (parties.server / "study.toml").write_text(tomli_w.dumps(KDBBN_ONLY | {"min_sites": 1}))
    assert "min_sites: unknown key" in parties.coordinator("admit", status=2)


def test_a_site_may_require_differential_privacy_within_its_limit(parties):
    set_policy(parties, "require_dp = true\nmax_epsilon = 4\n")
    assert "require_dp" in approve(parties, status=2)
    issue(parties, privacy={"epsilon": 5})
    assert "past max_epsilon" in approve(parties, status=2)
    issue(parties, privacy={"epsilon": 3})
    said = approve(parties)
    assert "epsilon 3 at delta 1e-05" in said
    assert "validation" not in said
    earlier = Request(purpose="census", study="0" * 64, run="0" * 16, fold=0, round=0)
    charge(parties.root / "north", earlier, [Charge(splits=("train",), noise=1.5)], Policy())
    assert "past max_epsilon" in approve(parties, status=2)
    assert "Epsilon spent: 2.98" in parties.hospital("north", "audit")


def test_a_mistyped_policy_is_refused_and_not_ignored(parties):
    set_policy(parties, "require_db = true\n")
    assert "did you mean require_dp?" in approve(parties, status=2)


def test_a_changed_study_shows_what_changed(parties):
    assert "Changed" not in approve(parties)
    issue(parties, kdbbn={"rounds": 80, "epochs": 1})
    said = approve(parties)
    assert "kdbbn.rounds: 8 -> 80" in said
    assert "This is a new run" in said


def test_a_peers_keys_cannot_be_swapped_in_the_middle_of_a_run(parties):
    approve(parties)
    parties.coordinator("revoke", "east")
    parties.hospital("impostor", "enrol", parties.server / "invitation.json", "--name", "east")
    parties.coordinator("admit", parties.root / "impostor" / "request.json")
    assert "gives east other keys" in approve(parties, status=2)


def test_too_few_patients_for_a_model_is_refused(tmp_path):
    study = tiny_study("abc")
    cohort = make_cohorts(tmp_path, study, patients=10)[0]["a"]
    check_policy(Policy(), study, cohort)
    maskless = replace(cohort.cases[-1], inputs=frozenset({"extracts"}))
    with pytest.raises(DeclinedError, match="9 patients can serve ivista"):
        check_policy(Policy(), study, replace(cohort, cases=(*cohort.cases[:-1], maskless)))


def test_only_a_site_that_chooses_to_is_named_with_its_metrics(tmp_path):
    study = tiny_study("abc", models=["kdbbn"], distillation={"models": []})
    run = federation(tmp_path, study, make_cohorts(tmp_path, study)[0])
    run.sites[1]._policy = Policy(share_metrics=True)
    named = run.run().state.record.scores["kdbbn"].by_site
    own = write_own_report(run.sites[1].folder, run.study, run.sites[1].cohort)
    assert list(named) == ["b"]
    assert named["b"].lesions == read_results(own).models["kdbbn"].lesions
    assert named["b"].auc == pytest.approx(read_results(own).models["kdbbn"].auc)
    assert ">b</td>" in (tmp_path / "report.html").read_text()
    events = [entry.event for entry, _ in audit.read_verified(run.sites[0].folder)]
    assert events == ["request", "reply"] * (1 + run.state.record.traffic.rounds)


def test_approval_can_be_withdrawn_and_the_log_says_so(parties):
    approve(parties)
    parties.hospital("north", "withdraw")
    assert "no study has been approved" in parties.hospital("north", status=2)
    approval, withdrawal, verdict = parties.hospital("north", "audit").splitlines()
    assert "small, amendment 0, 3 sites, no DP" in approval
    assert "withdrawal" in withdrawal
    assert "2 entries is intact" in verdict


@pytest.fixture
def log(tmp_path):
    for number in range(4):
        audit.record(tmp_path, "reply", f"Round {number}", bytes(number))
    return tmp_path / "audit.jsonl"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda lines: [lines[0].replace("Round 0", "Round 9"), *lines[1:]],
        lambda lines: [*lines[:-1], lines[-1].replace("Round 3", "Round 9")],
        lambda lines: lines[1:],
        lambda lines: lines[:-1],
        lambda lines: [lines[0], lines[2], lines[1], lines[3]],
        lambda lines: [*lines[:2], "{}\n", *lines[2:]],
        lambda lines: [],
    ],
)
@pytest.mark.parametrize("goes_on", [False, True])
def test_any_change_to_the_log_is_found(log, spoil, goes_on):
    log.write_text("".join(spoil(log.read_text().splitlines(keepends=True))))
    if goes_on:
        audit.record(log.parent, "reply", "later")
    with pytest.raises(LungFedError, match="privacy officer"):
        list(audit.read_verified(log.parent))


def test_a_crash_while_logging_spoils_nothing(log):
    head = (log.parent / "audit-head.json").read_bytes()
    audit.record(log.parent, "reply", "whole, but not in the head")
    (log.parent / "audit-head.json").write_bytes(head)
    log.write_bytes(log.read_bytes() + b'{"format": 1, "ti')
    assert len(list(audit.read_verified(log.parent))) == 5
    audit.record(log.parent, "reply", "next")
    assert len(list(audit.read_verified(log.parent))) == 6
    assert json.loads(log.read_text().splitlines()[2])["size"] == 2


def test_a_deployment_holds_back_no_labels(parties):
    study = KDBBN_ONLY | {"simulation": {"labelled_share": 0.5}}
    (parties.server / "study.toml").write_text(tomli_w.dumps(study))
    assert "labelled_share" in parties.coordinator("admit", status=2)
