"""The one round loop, which serves every stage of a study."""

import time
from collections.abc import Iterator, Sequence

from server.aggregation import aggregate, first_ranges
from server.census import group_counts, read_census
from server.folds import end_fold
from server.link import Link
from server.public_jobs import needs_public_scaling, run_at_server, scale_on_pool
from server.reading import validation_of
from server.state import RunState
from shared_models.bundle.workbench import Workbench
from shared_models.evaluation.credits import Provenance
from shared_models.evaluation.results import Period
from shared_models.exchange.replies import reply_format
from shared_models.exchange.request import Action, Purpose, Request, Task
from shared_models.exchange.vector import Values
from shared_models.exchange.weights import Weights
from shared_models.ivista.fusion import BRANCHES
from shared_models.preprocess.cache import PreparedCase
from shared_models.study.plan import Job, Stage, undistilled
from shared_models.study.splits import Split
from shared_models.terminal import OnProgress, Say

LAST_STAGES = {"calibrate": Stage.CALIBRATION, "test": Stage.EVALUATION, "alone": Stage.EVALUATION}


class RoundLoop:
    """Takes a `RunState` to the end of its study. It keeps no state of its own."""

    def __init__(
        self,
        state: RunState,
        bench: Workbench,
        link: Link,
        pool: Sequence[PreparedCase],
        on_progress: OnProgress,
        say: Say,
    ) -> None:
        self._state, self._record, self._bench = state, state.record, bench
        self._study, self._link, self._pool = bench.study, link, pool
        self._on_progress, self._say = on_progress, say

    def steps(self) -> Iterator[None]:
        """Yield after each step, for the state to be saved.

        A step is one round or one piece of the server's own work, never both. So a request follows
        from a saved state alone, and is the same when it is sent again, as the sites demand.
        """
        if self._record.scores is None:
            self._ask("check")
            self._say(f"All {len(self._study.roster)} sites are ready.")
        record, clock = self._record, time.monotonic()
        while record.scores is None:
            periods = record.participation
            if not periods or periods[-1].study_digest != self._study.digest:
                self._begin_period()
            elif record.counted < self._study.split.runs:
                self._take_census(record.counted)
            elif record.to_revalidate:
                self._revalidate()
            elif ready := self._ready_jobs():
                self._work_on(ready)
            elif not record.calibration:
                self._calibrate()
            else:
                self._evaluate()
            self._state.drop_unnamed_weights()
            before, clock = clock, time.monotonic()
            record.traffic.seconds += clock - before
            yield

    def _ready_jobs(self) -> list[Job]:
        state = self._state
        ready = [
            job
            for job in self._bench.jobs.values()
            if not state.is_done(job.name) and all(map(state.is_done, job.needs))
        ]
        for job in ready:
            if job.starts_from and job.name not in self._record.jobs:
                state.begin(job, state.result(job.starts_from))
            if job.mixed and not self._record.jobs[job.name].set_up:
                state.mix(job)
        return ready

    def _work_on(self, ready: Sequence[Job]) -> None:
        state, study = self._state, self._study
        for job in ready:
            progress = self._record.jobs[job.name]
            if job.at_server:
                return run_at_server(job, state, self._bench, self._pool, self._show)
            if needs_public_scaling(study, job) and not progress.set_up:
                return scale_on_pool(job, state, self._bench, self._pool)
            # Under differential privacy nothing is validated, and the last weights are the result.
            if study.is_private and progress.step == job.training.rounds:
                return self._finish(job)
        return self._learn(ready)

    def _begin_period(self) -> None:
        """At the start, and after each amendment."""
        record, state, jobs = self._record, self._state, self._bench.jobs
        period = Period(
            first_round=record.traffic.rounds,
            sites=[member.name for member in self._study.roster],
            study_digest=self._study.digest,
            after_training=all(map(state.is_done, jobs)),
        )
        self._take_census(record.fold)
        record.participation.append(period)
        contested = {
            n for job in jobs.values() if not state.is_done(job.name) for n in (job.name, job.rival)
        }
        if any(job.mixed and not record.jobs[job.name].set_up for job in jobs.values()):
            contested.update(BRANCHES)
        record.to_revalidate = [
            name for name, job in record.jobs.items() if name in contested and job.learning.history
        ]

    def _take_census(self, fold: int) -> None:
        """Every fold is counted before any trains, so that none is refused hours into the run."""
        totals = self._ask("census", fold=fold)
        self._record.censuses[fold : fold + 1] = [read_census(self._study, totals, fold)]
        self._record.counted = fold + 1

    def _revalidate(self) -> None:
        """Losses from before an amendment are of other patients. Measure again, on today's, the
        weights that later ones have to beat."""
        jobs, tasks = self._bench.jobs, []
        for name in self._record.to_revalidate:
            progress = self._record.jobs[name]
            tasks.append(
                self._task(jobs[name], "validate", progress.learning.best_round, progress.best)
            )
        totals = self._ask("tasks", tasks)
        for task in tasks:
            history = self._record.jobs[task.job].learning.history
            for earlier in history:
                earlier.superseded = True
            history[task.step] = validation_of(jobs[task.job], totals)
        self._record.to_revalidate = []

    def _learn(self, jobs: Sequence[Job]) -> None:
        """One round, shared by every job that waits for no other."""
        tasks = []
        for job in jobs:
            progress, rounds = self._record.jobs[job.name], job.training.rounds
            action: Action = "train" if progress.step < rounds else "validate"
            if job.scaled and not progress.set_up:
                action = "measure"
            tasks.append(self._task(job, action, progress.step, progress.current))
            if action == "train" and progress.step == 0:
                self._state.ranges[job.name] = first_ranges(
                    self._study, job, self._bench.layout(job), sum(tasks[-1].group_counts)
                )
            self._show(job.name, progress.step, rounds + 1)
        totals = self._ask("tasks", tasks)
        for job, task in zip(jobs, tasks, strict=True):
            self._advance(job, task, totals)

    def _advance(self, job: Job, task: Task, totals: Values) -> None:
        progress = self._record.jobs[job.name]
        learning = progress.learning
        if task.action == "measure":
            self._state.scale(job, self._bench.network(job), totals[f"{job.name}/sums"])
            return
        if not self._study.is_private:
            learning.history.append(validation_of(job, totals))
            if learning.best_round == task.step:
                progress.best = task.weights
        if task.action == "validate" or learning.has_stalled(job.training.patience):
            self._finish(job)
            return
        # Before the new weights are made, so that they can take the memory of the old.
        self._state.drop_unnamed_weights()
        update = aggregate(self._study, self._state, job, self._bench.layout(job), totals)
        self._link.offer(progress.current, update)
        if self._study.is_private:
            progress.best = progress.current

    def _finish(self, job: Job) -> None:
        progress = self._record.jobs[job.name]
        rival = self._record.jobs.get(job.rival or "")
        if rival and progress.learning.best_loss > rival.learning.best_loss:
            progress.best = rival.best
        self._state.finish(job)
        self._show(job.name, progress.step + 1, progress.step + 1)

    def _calibrate(self) -> None:
        """On the validation patients. Under differential privacy, from the census alone."""
        record, jobs = self._record, [job for job in self._bench.jobs.values() if job.scored]
        tasks = [self._task(job, "calibrate", 0, record.jobs[job.name].best) for job in jobs]
        found = {
            t.job: self._bench.unfitted(self._bench.jobs[t.job], t.group_counts) for t in tasks
        }
        if not self._study.is_private:
            totals, patients = self._ask("tasks", tasks), record.census.patients[Split.VALIDATION]
            found = {n: one.fitted(totals[f"{n}/histogram"], patients) for n, one in found.items()}
        record.calibration = found

    def _evaluate(self) -> None:
        """The test patients' only round, after every choice has been made."""
        record, state, jobs = self._record, self._state, self._bench.jobs
        self._show(Stage.EVALUATION, 0, 1)
        tasks = [self._task(j, "test", 0, record.jobs[n].best) for n, j in jobs.items() if j.scored]
        for model in self._study.models if self._study.baselines.alone else ():
            job = undistilled(jobs, model)
            first = {name: state.first_weights(jobs[name]).digest for name in job.frozen}
            task = self._task(job, "alone", 0, state.first_weights(job).digest)
            tasks.append(task.model_copy(update={"frozen": first}))
        totals = self._ask("tasks", tasks)
        self._show(Stage.EVALUATION, 1, 1)
        end_fold(self._study, state, totals, self._pool)

    def _show(self, name: str, done: int, total: int) -> None:
        """One bar serves all of a job's folds."""
        runs = 1 if name == "cae_pretraining" else self._study.split.runs
        self._on_progress(name, self._record.fold * total + done, runs * total)

    def _task(self, job: Job, action: Action, step: int, weights: str) -> Task:
        return Task(
            job=job.name,
            stage=LAST_STAGES.get(action, job.stage),
            action=action,
            step=step,
            weights=weights,
            frozen={name: weights.digest for name, weights in self._state.frozen(job).items()},
            group_counts=group_counts(self._record.census, job),
            calibration=self._record.calibration[job.name] if action == "test" else None,
        )

    def _ask(self, purpose: Purpose, tasks: Sequence[Task] = (), fold: int | None = None) -> Values:
        record = self._record
        ranges = {t.job: self._state.ranges[t.job] for t in tasks if t.action == "train"}
        is_test = any(task.action == "test" for task in tasks)
        request = Request(
            purpose=purpose,
            study=self._study.digest,
            run=self._study.run_id,
            fold=record.fold if fold is None else fold,
            round=record.traffic.rounds,
            tasks=tuple(tasks),
            ranges=Weights(ranges).digest,
            keep=tuple(sorted({*record.first.values(), *(j.best for j in record.jobs.values())})),
            provenance=record.provenance if is_test else Provenance(),
        )
        vector_format = reply_format(request, self._bench)
        return self._link.exchange(request, vector_format, self._state.weights, ranges)
