import json
import math
import os
import signal
from collections import Counter
from dataclasses import replace

import dp_accounting
import numpy as np
import pytest
import torch
from scipy.stats import kstest

import client.journal
import client.ledger
import client.site
import client.tasks
from client.census import count_cohort, take_private_census
from client.ledger import Ledger
from client.policy import Policy
from shared_models.bundle.model import SavedModel
from shared_models.bundle.networks import build_network
from shared_models.bundle.workbench import Workbench
from shared_models.errors import LungFedError
from shared_models.exchange.weights import Weights
from shared_models.exchange.wire import buffer_of, parcel_of
from shared_models.privacy import randomness
from shared_models.privacy.accounting import ORDERS, Budget, Charge, epsilon_of
from shared_models.study.file import amend, make_study
from shared_models.study.splits import Split
from shared_models.training.batches import Example
from shared_models.training.network import Objective
from shared_models.training.private import Private, by_patient, clipped_sum
from simulations.local_engine import client_app_of
from tests.made_up import CPU, federation, make_cases, make_cohorts, private_study, scored_as

EVERYTHING = {"trainable": "all", "augment": True}
KDBBN = private_study(models=["kdbbn"], kdbbn={"rounds": 3})


@pytest.fixture(scope="module")
def cohorts(tmp_path_factory):
    return make_cohorts(tmp_path_factory.mktemp("cases"), private_study())


@pytest.mark.parametrize("lesions", [1, 9])
@pytest.mark.parametrize("name", ["swin", "cae_finetuning", "cae", "radiomics", "ivista", "kdbbn"])
def test_one_patient_moves_the_clipped_sum_by_at_most_the_bound(
    tmp_path, monkeypatch, name, lesions
):
    torch.manual_seed(0)
    clip, branches = 1e-3, dict.fromkeys(("swin", "cae", "fusion"), EVERYTHING)
    study = private_study(ivista=branches, kdbbn=EVERYTHING)
    bench = Workbench(study, CPU)
    job, others = bench.jobs[name], list(make_cases(tmp_path, study, "a", 4))
    extra = [replace(c, patient_id="x") for c in make_cases(tmp_path, study, "x", 8)[:lesions]]
    frozen = {n: Weights.of(build_network(study, bench.jobs[n])) for n in job.frozen}
    network = build_network(study, job).train()
    network.augmenting = True
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    for parameter in parameters:
        parameter.data += 0.05 * torch.randn_like(parameter)
    objective = network.patient_objective([5] * len(study.groups(job.kind.model)))

    def draw(patient):
        # A patient's secret draws are their own, so hold them fixed across the two cohorts.
        torch.manual_seed(sum(patient[0].file.name.encode()))
        return objective.draw(patient)

    def summed(cases):
        patients = by_patient(bench.examples(job, cases, frozen))
        return clipped_sum(parameters, patients, replace(objective, draw=draw), clip, CPU)

    moved = (summed(others[:2] + extra + others[2:]) - summed(others)).norm()
    assert 0.99 * clip < moved <= 1.001 * clip


def one_weight(size):
    weight = torch.nn.Parameter(torch.zeros(size))
    return weight, Objective(list, lambda lesions: weight[lesions[0].patient][None])


def test_the_noise_has_the_stated_size_and_no_seed_repeats_it():
    private = Private(clip=0.5, noise=3.0, sample_rate=0.25, steps=1, patients=40)
    weight, objective = one_weight(50_000)
    draws = []
    for _ in range(2):
        torch.manual_seed(0)
        np.random.seed(0)
        private.set_gradients([weight], [], objective, CPU)
        draws.append(weight.grad.numpy() * 0.25 * 40)
    assert draws[0].std() == pytest.approx(1.5, rel=0.03)
    assert kstest(draws[0] / 1.5, "norm").pvalue > 1e-9
    assert abs(np.corrcoef(*draws)[0, 1]) < 0.03


def test_patients_are_poisson_sampled_whatever_the_seed(tmp_path):
    private = Private(clip=1.0, noise=0.0, sample_rate=0.25, steps=1, patients=4)
    weight, objective = one_weight(1000)
    examples = [Example(file=tmp_path, patient=patient) for patient in [*range(1000)] * 2]
    samples = []
    for _ in range(2):
        torch.manual_seed(0)
        private.set_gradients([weight], examples, objective, CPU)
        assert set(weight.grad.tolist()) == {0, 1}
        samples.append(weight.grad.numpy())
    assert 160 < samples[0].sum() < 340
    assert abs(np.corrcoef(*samples)[0, 1]) < 0.2


def test_a_patient_whose_gradient_is_not_finite_changes_nothing(tmp_path):
    weight, _ = one_weight(3)
    patients = [[Example(file=tmp_path, patient=0)]]
    overflowing = Objective(list, lambda _: weight * math.inf)
    assert not clipped_sum([weight], patients, overflowing, 1.0, CPU).any()


@pytest.mark.parametrize("lesions", [1, 9])
def test_one_patient_moves_each_count_no_further_than_its_noise_allows_for(
    tmp_path, monkeypatch, lesions
):
    study = private_study()
    others = list(make_cases(tmp_path, study, "a", 6))
    extra = [replace(c, patient_id="x") for c in make_cases(tmp_path, study, "x", 8)[:lesions]]
    with_, without = (
        {split: cases if split is Split.TRAIN else [] for split in Split}
        for cases in (others + extra, others)
    )
    moved = [count_cohort(study, with_)[n] - t for n, t in count_cohort(study, without).items()]
    assert [np.abs(table).sum() for table in moved] == pytest.approx([1, 1, 1])
    noise = np.array([take_private_census(study, without, 5.0)["patients"][1:] for _ in range(400)])
    assert noise.std() == pytest.approx(5 * math.sqrt(3), rel=0.15)

    logits = np.random.default_rng(0).normal(size=(20, 3))
    before, after = (scored_as(study, c, logits[: len(c)]) for c in (others, others + extra))
    by_curve = np.abs(after.coarse_histogram() - before.coarse_histogram()).sum((1, 2))
    assert by_curve == pytest.approx([1, 1, 1])


def independent_epsilon(charges, delta, accountant):
    for charge in charges:
        event = dp_accounting.GaussianDpEvent(charge.noise)
        accountant.compose(
            dp_accounting.PoissonSampledDpEvent(charge.sample_rate, event), charge.steps
        )
    return accountant.get_epsilon(delta)


@pytest.mark.parametrize(("epsilon", "sample_rate"), [(1, 1), (3, 0.2), (8, 1)])
def test_epsilon_agrees_with_an_independent_accountant(epsilon, sample_rate):
    privacy = {"epsilon": epsilon, "sample_rate": sample_rate}
    whole = Budget.of(make_study({"privacy": privacy})).whole
    assert 0.999 * epsilon < epsilon_of([whole], 1e-5) <= epsilon
    for split in (Split.TRAIN, Split.TEST):
        own = Counter(charge for charge in whole if split in charge.splits)
        own = [c.model_copy(update={"steps": c.steps * times}) for c, times in own.items()]
        renyi = independent_epsilon(own, 1e-5, dp_accounting.rdp.RdpAccountant(ORDERS))
        assert renyi == pytest.approx(epsilon, rel=0.005)
        tight = dp_accounting.pld.PLDAccountant(value_discretization_interval=1e-3)
        assert 0.85 * epsilon < independent_epsilon(own, 1e-5, tight) <= epsilon


def test_runs_add_up_though_their_splits_differ():
    train, test = (Charge(splits=(split,), noise=2.0) for split in (Split.TRAIN, Split.TEST))
    assert epsilon_of([[train, test]], 1e-5) == epsilon_of([[train]], 1e-5)
    assert epsilon_of([[train], [test]], 1e-5) == epsilon_of([[train, train]], 1e-5)


def test_every_number_that_leaves_is_noised_and_charged(tmp_path, cohorts, monkeypatch):
    """Each dose of noise that a site draws is matched against its ledger."""
    study, doses, fields = private_study(), [], set()
    gaussian, reply_format = randomness.gaussian, client.site.reply_format

    def noting_format(*arguments):
        found = reply_format(*arguments)
        named = (found.exact | found.coded).items()
        fields.update(name.split("/")[-1] for name, field in named if field.length)
        return found

    monkeypatch.setattr(
        randomness, "gaussian", lambda shape, sd: doses.append(sd) or gaussian(shape, sd)
    )
    monkeypatch.setattr(client.site, "reply_format", noting_format)
    monkeypatch.setattr(client.tasks, "train_round", pytest.fail)
    run = federation(tmp_path, study, *cohorts).run()

    assert fields == {"patients", "lesions", "change", "saturated", "histogram"}
    budget = Budget.of(study)
    assert set(budget.rounds) == {"swin", "cae_finetuning", "cae", "radiomics", "ivista", "kdbbn"}
    steps = [c.noise * study.privacy.clip for c in budget.whole[1:-1] for _ in range(c.steps)]
    expected = [budget.census.noise * math.sqrt(3)] * 3 + steps + [budget.test.noise * 2] * 2
    assert sorted(doses) == pytest.approx(sorted(expected * len(run.sites)))
    for site in run.sites:
        assert 2.99 < Ledger.read(site.folder).epsilon(1e-5) <= 3
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["models"].keys() == {"ivista", "kdbbn"}
    assert metrics["learning"].keys() == {"cae_pretraining"}
    assert "noised" in (tmp_path / "report.html").read_text()


def test_features_are_scaled_on_public_scans_alone(tmp_path, cohorts):
    study = private_study(models=["ivista"])
    with pytest.raises(LungFedError, match="public scans with masks, to scale"):
        federation(tmp_path, study, cohorts[0]).run()
    run = federation(tmp_path, study, *cohorts).run()
    public = [Example(file=case.file, patient=0)["radiomics"] for case in cohorts[1].cases]
    mean = run.state.result("radiomics").arrays["mean"]
    np.testing.assert_allclose(mean, np.mean(public, 0), rtol=1e-5)


def test_the_ledger_adds_up_over_studies_and_stops_at_the_sites_limit(
    tmp_path, cohorts, monkeypatch
):
    monkeypatch.setattr(
        "simulations.local_engine.SIMULATED_POLICY", Policy(min_sites=2, max_epsilon=4)
    )
    site = federation(tmp_path, KDBBN, *cohorts).run().sites[0]
    (tmp_path / "checkpoint" / "state.json").unlink()
    with pytest.raises(LungFedError, match="limit of its privacy budget"):
        federation(tmp_path, amend(KDBBN, {"seed": 1}), *cohorts).run()
    assert 3.1 < Ledger.read(site.folder).epsilon(1e-5) <= 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "function"),
    [
        (client.ledger, "write_json"),
        (client.tasks, "train_privately"),
        (client.journal, "write_atomically"),
        (client.journal, "write_json"),
        (client.site.Site, "answer"),
    ],
)
def test_a_site_killed_mid_round_never_spends_less_than_it_released(
    tmp_path, cohorts, module, function
):
    """A child process runs the study, and is sent SIGKILL as its fifth such call returns."""
    released = tmp_path / "released"
    released.mkdir()

    def run():
        found = federation(tmp_path, KDBBN, *cohorts)
        first, other = map(client_app_of, found.sites)

        def noting(message, context):
            reply = first(message, context)
            if reply.has_content() and len(content := buffer_of(reply.content)) > 32:
                (released / f"{content[:32].hex()}-{hash(content)}").touch()
            return reply

        found.run([noting, other])

    def is_covered():
        seals = [path.name.split("-")[0] for path in released.iterdir()]
        (charged,) = Ledger.read(tmp_path / "sites" / "a").runs.values()
        return len(set(seals)) == len(seals) > 0 and set(seals) <= charged.keys()

    if not (child := os.fork()):
        try:
            torch.set_num_threads(1)
            real, calls = getattr(module, function), iter(range(99))

            def dying(*arguments, **options):
                result = real(*arguments, **options)
                if next(calls) == 4:
                    os.kill(os.getpid(), signal.SIGKILL)
                return result

            setattr(module, function, dying)
            run()
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert is_covered()
    run()
    assert is_covered()
    assert 2.99 < Ledger.read(tmp_path / "sites" / "a").epsilon(1e-5) <= 3


@pytest.mark.parametrize(
    ("change", "key"),
    [
        ({"kdbbn": {"normalisation": "averaged"}}, "kdbbn.normalisation"),
        ({"baselines": {"alone": True}}, "baselines.alone"),
        ({"distillation": {"models": ["kdbbn"]}}, "distillation.models"),
    ],
)
def test_what_would_escape_the_noise_is_refused(change, key):
    with pytest.raises(LungFedError, match=key):
        make_study({"privacy": {"epsilon": 3}, **change})


def test_scores_that_overflow_give_nothing_away(tmp_path, cohorts, monkeypatch):
    monkeypatch.setattr(
        Workbench, "logits", lambda _, job, cases, *a: np.full((len(cases), 3), np.nan)
    )
    run = federation(tmp_path, KDBBN, *cohorts).run()
    assert run.state.record.scores
    # Where nothing is sent, as in `predict`, the same fault must not pass for a probability.
    with pytest.raises(FloatingPointError):
        SavedModel.load(tmp_path).score(run.bench, "kdbbn", cohorts[0]["a"].cases)


def test_what_an_amendment_spends_is_foreseen_and_reported(tmp_path, cohorts):
    run = federation(tmp_path, KDBBN, *cohorts)
    first, second = map(client_app_of, run.sites)

    def leaving(message, context):
        if parcel_of(message.content).request.round == 2:
            raise InterruptedError
        return second(message, context)

    with pytest.raises(InterruptedError):
        run.run([first, leaving])
    amended, folder = amend(KDBBN, {"amendment": 1}), run.sites[0].folder
    foreseen = Ledger.read(folder).epsilon_after(amended, 1e-5)
    federation(tmp_path, amended, *cohorts).run()
    assert Ledger.read(folder).epsilon(1e-5) == pytest.approx(foreseen)
    reported = json.loads((tmp_path / "metrics.json").read_text())["privacy"]["epsilon"]
    assert 3.3 < foreseen <= reported < foreseen + 0.01


def test_cross_validation_shares_one_budget_among_its_folds(tmp_path, cohorts):
    study = amend(KDBBN, {"split": {"folds": 2, "cross_validate": True}})
    foreseen = Ledger().epsilon_after(study, 1e-5)
    ledger = Ledger.read(federation(tmp_path, study, *cohorts).run().sites[0].folder)
    assert len(ledger.runs) == 2
    assert 2.99 < ledger.epsilon(1e-5) == pytest.approx(foreseen)
    assert json.loads((tmp_path / "metrics.json").read_text())["privacy"]["epsilon"] == 3
