"""A hospital's answer to each request."""

from pathlib import Path
from typing import Any

import numpy as np

from client.census import Splits, take_census
from client.checks import check_request
from client.journal import record_request
from client.store import WeightStore
from client.trial import take_trial_steps
from shared_models.bundle.networks import usable
from shared_models.bundle.scoring import Scored, probability_rows, write_predictions
from shared_models.bundle.workbench import Frozen, Workbench
from shared_models.evaluation.counts import confusion
from shared_models.exchange.codec import Scale
from shared_models.exchange.replies import reply_format
from shared_models.exchange.request import Parcel, Task
from shared_models.exchange.vector import code_limit
from shared_models.exchange.weights import Weights
from shared_models.preprocess.cache import Cohort, PreparedCase
from shared_models.study.schema import Study
from shared_models.study.splits import Split, derive_seed, split_of
from shared_models.training.batches import Example
from shared_models.training.runtime import Runtime
from shared_models.training.trainer import assess, train_round

TEST_PREDICTIONS_FILE = "test_predictions.csv"


class Site:
    """Carries no training state between rounds: an answer depends on its request alone."""

    def __init__(
        self, *, name: str, study: Study, cohort: Cohort, folder: Path, runtime: Runtime
    ) -> None:
        cohort.require_complete()
        self.name, self.study, self.cohort, self.folder = name, study, cohort, folder
        self.bench = Workbench(study, runtime)
        self._weights = WeightStore()
        self._fits = False

    def answer(self, parcel: Parcel) -> bytes:
        """The request's seal and the vector to be summed. Nothing else leaves the site."""
        request, bench = parcel.request, self.bench
        check_request(request, self.study)
        record_request(self.folder, request, self.cohort.digest)
        splits = self._splits(request.fold)
        values: dict[str, Any]
        if request.purpose == "check":
            if not self._fits:
                take_trial_steps(bench, splits)
                self._fits = True
            values = {"gpus": int(bench.runtime.device.type == "cuda")}
        elif request.purpose == "census":
            values = take_census(self.study, splits, self.cohort.excluded)
        else:
            values = self._do_tasks(parcel, splits)
        return request.seal + reply_format(request, self.study, bench.layout).encode(values)

    def _do_tasks(self, parcel: Parcel, splits: Splits) -> dict[str, Any]:
        request, bench = parcel.request, self.bench
        self._weights.receive(parcel, lambda job: bench.layout(bench.jobs[job]))
        values: dict[str, Any] = {}
        tested: list[Scored] = []
        for task in request.tasks:
            own: dict[str, Any]
            if task.action == "test":
                tested.append(self._test(task, splits))
                own = tested[-1].counts(self.name)
            else:
                own = self._validate(task, splits)
                if task.action == "train":
                    own |= self._train(task, splits, parcel)
            values |= {f"{task.job}/{name}": value for name, value in own.items()}
        if tested:
            rows = probability_rows([case.case_id for case in splits[Split.TEST]], tested)
            write_predictions(
                self.folder / "runs" / request.run / TEST_PREDICTIONS_FILE, rows, self.study
            )
        return values

    def _validate(self, task: Task, splits: Splits) -> dict[str, Any]:
        examples = self._examples(task, splits, Split.VALIDATION)
        network = self.bench.load(self.bench.jobs[task.job], self._weights[task.weights])
        loss, assigned = assess(network, examples, self.bench.runtime)
        targets = [example.target for example in examples]
        return {"loss": loss, "confusion": confusion(targets, assigned, len(task.group_counts))}

    def _train(self, task: Task, splits: Splits, parcel: Parcel) -> dict[str, Any]:
        job, before = self.bench.jobs[task.job], self._weights[task.weights]
        examples = self._examples(task, splits, *job.learns_from)
        network = self.bench.load(job, before)
        seed = derive_seed(self.study, "train", self.name, parcel.request.fold, job.name, task.step)
        train_round(
            network,
            examples,
            network.objective(examples, task.group_counts),
            training=job.training,
            step=task.step,
            runtime=self.bench.runtime,
            seed=seed,
        )
        # Each site weights its own update, so that the server has only to add.
        share = np.float32(len(examples) / sum(task.group_counts))
        layout, after = self.bench.layout(job), Weights.of(network)
        change = layout.difference(after, before)
        change *= share
        if not np.isfinite(change).all():
            raise FloatingPointError(f"training {job.name} gave weights that are not finite")
        scale = Scale(layout, parcel.ranges[job.name], code_limit(len(self.study.roster)))
        codes, saturated = scale.encode(change, np.random.default_rng(seed))
        statistics = share * layout.statistics_of(after)
        return {"change": codes, "saturated": saturated, "statistics": statistics}

    def _test(self, task: Task, splits: Splits) -> Scored:
        job = self.bench.jobs[task.job]
        cases = usable(splits[Split.TEST], job)
        logits = self.bench.logits(job, cases, self._weights[task.weights], self._frozen(task))
        return Scored(self.study, job, cases, logits)

    def _examples(self, task: Task, splits: Splits, *wanted: Split) -> list[Example]:
        job = self.bench.jobs[task.job]
        cases = usable([case for split in wanted for case in splits[split]], job)
        return self.bench.examples(job, cases, self._frozen(task))

    def _frozen(self, task: Task) -> Frozen:
        return {kind: self._weights[digest] for kind, digest in task.frozen.items()}

    def _splits(self, fold: int) -> Splits:
        """Sorted, so that the order of the sheet's rows changes nothing."""
        splits: dict[Split, list[PreparedCase]] = {split: [] for split in Split}
        for case in sorted(self.cohort.cases, key=lambda case: case.case_id):
            splits[split_of(self.study, case.patient_id, fold)].append(case)
        return splits
