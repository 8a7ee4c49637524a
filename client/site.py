"""A hospital's answer to each request."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from client import ledger
from client.census import take_census, take_private_census
from client.checks import check_policy, check_request
from client.error_log import log_error
from client.folder import RUNS_FOLDER
from client.journal import answer_once
from client.kept import keep_scores
from client.policy import Policy
from client.store import WeightStore
from client.tasks import Tasks
from client.trial import take_trial_steps
from shared_models.bundle.lesions import Splits, split_cases
from shared_models.bundle.model import MODEL_FOLDER, SavedModel
from shared_models.bundle.scoring import Scored
from shared_models.bundle.workbench import Workbench
from shared_models.evaluation.metrics import summarise
from shared_models.exchange.masking import Masks
from shared_models.exchange.replies import reply_format
from shared_models.exchange.request import Parcel, Request
from shared_models.preprocess.cache import Cohort
from shared_models.privacy.accounting import Budget, Charge
from shared_models.privacy.counts import noised


class Site:
    """Carries no training state between rounds: an answer depends on its request alone."""

    def __init__(
        self,
        *,
        name: str,
        bench: Workbench,
        cohort: Cohort,
        policy: Policy,
        masking_key: X25519PrivateKey,
        folder: Path,
    ) -> None:
        study = bench.study
        cohort.require_complete()
        check_policy(policy, study, cohort)
        self.name, self.study, self.cohort, self.folder = name, study, cohort, folder
        self.bench = bench
        self._policy, self._masks = policy, Masks(masking_key, study.roster)
        self._budget = Budget.of(study) if study.is_private else None
        self._weights = WeightStore()
        self._fits = False

    def answer(self, parcel: Parcel) -> bytes:
        """The request's seal and the masked vector to be summed. Nothing else leaves the site."""
        check_request(parcel, self.study)
        return answer_once(
            self.folder, parcel.request, self.cohort.digest, lambda: self._new(parcel)
        )

    def _new(self, parcel: Parcel) -> bytes:
        request, bench, budget = parcel.request, self.bench, self._budget
        splits = split_cases(self.study, self.cohort.cases, request.fold)
        if request.purpose == "check":
            if not self._fits:
                take_trial_steps(bench, splits)
                self._fits = True
            return request.seal
        self._weights.receive(parcel, lambda job: bench.layout(bench.jobs[job]))
        if budget:
            ledger.charge(self.folder, request, _charges(request, budget), self._policy)
        vector_format = reply_format(request, bench)
        try:
            if request.tasks:
                values = self._do_tasks(parcel, splits)
            elif budget:
                values = take_private_census(self.study, splits, budget.census.noise)
            else:
                values = take_census(self.study, splits, self.cohort.excluded)
            return request.seal + vector_format.encode(values, self._masks, request.seal)
        except FloatingPointError:
            # Weights can be made to overflow on one kind of patient, so a code would name this
            # site, and zeros would lay the others bare. Noise only spoils the round's total.
            log_error(self.folder)
            return request.seal + os.urandom(vector_format.nbytes)

    def _do_tasks(self, parcel: Parcel, splits: Splits) -> dict[str, Any]:
        tasks = Tasks(
            site=self.name,
            parcel=parcel,
            bench=self.bench,
            weights=self._weights,
            splits=splits,
            budget=self._budget,
        )
        values: dict[str, Any] = {}
        tested: list[Scored] = []
        for task in parcel.request.tasks:
            own: dict[str, Any] = {}
            match task.action:
                case "test" | "alone":
                    tested.append(tasks.test(task))
                case "measure":
                    own = tasks.measure(task)
                case "calibrate":
                    own = tasks.calibrate(task)
                case "validate":
                    own = tasks.validate(task)
                case "train":
                    own = ({} if self._budget else tasks.validate(task)) | tasks.train(task)
            values |= {f"{task.name}/{name}": value for name, value in own.items()}
        if tested:
            run = self.folder / RUNS_FOLDER / parcel.request.run
            keep_scores(run, parcel.request.fold, tested)
            if parcel.request.fold == 0:
                self._finished_model(parcel.request, tasks).save(run / MODEL_FOLDER)
            values |= self._test_counts(tested)
        return values

    def _finished_model(self, request: Request, tasks: Tasks) -> SavedModel:
        whole = [task for task in request.tasks if task.name in self.study.models]
        return SavedModel(
            self.study,
            {name: weights for task in whole for name, weights in tasks.named(task).items()},
            {task.job: task.calibration for task in whole if task.calibration},
            request.provenance,
        )

    def _test_counts(self, tested: Sequence[Scored]) -> dict[str, Any]:
        if self._budget:
            tables = {f"{one.name}/histogram": one.coarse_histogram() for one in tested}
            curves = sum(len(table) for table in tables.values())
            return noised(tables, self._budget.test.noise, reach=curves)
        values: dict[str, Any] = {}
        for one in tested:
            counts: dict[str, Any] = one.counts(lambda case: self.cohort)
            # A row for each site, so that the sum holds only what each chose to put in its own.
            named = np.zeros((len(self.study.roster), 2))
            if self._policy.share_metrics:
                own = summarise(one.groups, **counts)
                if own.auc is not None:
                    row = [member.name for member in self.study.roster].index(self.name)
                    named[row] = own.lesions, own.lesions * own.auc
            values |= {f"{one.name}/{k}": v for k, v in (counts | {"named": named}).items()}
        return values


def _charges(request: Request, budget: Budget) -> list[Charge]:
    """All of a request's histograms share one dose of noise, and so one charge."""
    if not request.tasks:
        return [budget.census]
    trained = [budget.rounds[task.job] for task in request.tasks if task.action == "train"]
    return trained + [budget.test] * (len(trained) < len(request.tasks))
