"""Validating, training and testing at a site: the numbers that go into its vector."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from client.store import WeightStore
from shared_models.bundle.lesions import Splits, cases_for
from shared_models.bundle.scoring import Scored
from shared_models.bundle.unaided import Unaided, validation_histogram
from shared_models.bundle.workbench import Frozen, Workbench
from shared_models.evaluation.counts import confusion
from shared_models.exchange.codec import Scale
from shared_models.exchange.request import Parcel, Task
from shared_models.exchange.vector import code_limit
from shared_models.exchange.weights import Weights
from shared_models.privacy.accounting import Budget
from shared_models.study.splits import Split, derive_seed
from shared_models.training.batches import Example
from shared_models.training.private import Private
from shared_models.training.scaling import measure
from shared_models.training.trainer import assess, train_privately, train_round


@dataclass(frozen=True, kw_only=True)
class Tasks:
    """One request's work."""

    site: str
    parcel: Parcel
    bench: Workbench
    weights: WeightStore
    splits: Splits
    budget: Budget | None
    """None without differential privacy."""

    def measure(self, task: Task) -> dict[str, Any]:
        """Sums of the training lesions' features, from which the server standardises them."""
        job = self.bench.jobs[task.job]
        examples = self._examples(task, *job.learns_from)
        network = self.bench.load(job, self.weights[task.weights])
        return {"sums": measure(network, examples, self.bench.runtime)}

    def validate(self, task: Task) -> dict[str, Any]:
        """The loss and the confusion counts of the weights that were sent."""
        examples = self._examples(task, Split.VALIDATION)
        network = self.bench.load(self.bench.jobs[task.job], self.weights[task.weights])
        loss, assigned = assess(network, examples, self.bench.runtime)
        targets = [example.target for example in examples]
        return {"loss": loss, "confusion": confusion(targets, assigned, len(task.group_counts))}

    def train(self, task: Task) -> dict[str, Any]:
        """This site's change to the weights, which it weights itself, so the server only adds."""
        study, job, runtime = self.bench.study, self.bench.jobs[task.job], self.bench.runtime
        before, examples = self.weights[task.weights], self._examples(task, *job.learns_from)
        network, sites = self.bench.load(job, before), len(study.roster)
        # A step that an amendment repeats, for another roster, has another round and so is new.
        request = self.parcel.request
        purpose = (self.site, request.fold, request.round, job.name)
        seed = derive_seed(study, "train", *purpose)
        how: dict[str, Any] = {"training": job.training, "step": task.step, "runtime": runtime}
        how["proximal"], progress = study.federation.proximal, task.step / job.training.rounds
        if self.budget:
            cost, share = self.budget.rounds[job.name], 1 / sites
            private = Private(
                clip=study.privacy.clip,
                noise=cost.noise,
                sample_rate=cost.sample_rate,
                steps=cost.steps,
                patients=sum(task.group_counts) / sites,
            )
            objective = network.patient_objective(task.group_counts, progress)
            train_privately(network, examples, objective, private, **how)
        else:
            share = len(examples) / sum(task.group_counts)
            objective = network.objective(examples, task.group_counts, progress)
            train_round(network, examples, objective, seed=seed, **how)
        layout, after = self.bench.layout(job), Weights.view(network)
        scale = Scale(layout, self.parcel.ranges[job.name], code_limit(sites))
        codes, saturated = scale.encode_change(after, before, share, np.random.default_rng(seed))
        statistics = share * layout.statistics_of(after)
        return {"change": codes, "saturated": saturated, "statistics": statistics}

    def calibrate(self, task: Task) -> dict[str, Any]:
        """The histograms of the validation lesions' scores."""
        job, weights = self.bench.jobs[task.job], self.named(task)
        counts = validation_histogram(self.bench, job, self.splits, weights, task.group_counts)
        return {"histogram": counts}

    def test(self, task: Task) -> Scored:
        """The test lesions' scores, which stay at the site, as does a model trained alone."""
        job, weights = self.bench.jobs[task.job], self.named(task)
        if task.action == "alone":
            return Unaided(self.bench, self.splits).train_and_test(job, weights, task.name)
        assert task.calibration
        cases = cases_for(job, self.splits, Split.TEST)
        logits = self.bench.logits(job, cases, weights[job.name], weights)
        if self.budget:
            # A failure would tell the server, without noise, that such a patient is here.
            logits = np.nan_to_num(logits, nan=0, posinf=0, neginf=0)
        return Scored(self.bench.study, task.name, job, cases, logits, task.calibration)

    def named(self, task: Task) -> Frozen:
        """The weights of a task's job and of its frozen jobs."""
        digests = {**task.frozen, task.job: task.weights}
        return {name: self.weights[digest] for name, digest in digests.items()}

    def _examples(self, task: Task, *wanted: Split) -> list[Example]:
        job = self.bench.jobs[task.job]
        return self.bench.examples(job, cases_for(job, self.splits, *wanted), self.named(task))
