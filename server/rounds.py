"""The one round loop, which serves every stage of a study."""

from collections.abc import Iterator, Sequence

from server.aggregation import aggregate, first_ranges
from server.census import group_counts, read_census, standardised
from server.link import Link
from server.public_jobs import needs_public_scaling, run_at_server, scale_on_pool
from server.reading import scores_of, validation_of
from server.state import RunState
from shared_models.bundle.workbench import Workbench
from shared_models.evaluation.results import Period
from shared_models.exchange.replies import reply_format
from shared_models.exchange.request import Action, Purpose, Request, Task
from shared_models.exchange.vector import Values
from shared_models.exchange.weights import Weights
from shared_models.preprocess.cache import PreparedCase
from shared_models.study.plan import Job, Stage
from shared_models.terminal import OnProgress, Say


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
        while self._record.scores is None:
            periods = self._record.participation
            if not periods or periods[-1].study_digest != self._study.digest:
                self._take_census()
            elif self._record.to_revalidate:
                self._revalidate()
            elif ready := self._ready_jobs():
                self._work_on(ready)
            else:
                self._evaluate()
            self._state.drop_unnamed_weights()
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
        return ready

    def _work_on(self, ready: Sequence[Job]) -> None:
        state, study = self._state, self._study
        for job in ready:
            progress = self._record.jobs[job.name]
            if job.at_server:
                return run_at_server(job, state, self._bench, self._pool, self._on_progress)
            if needs_public_scaling(study, job) and not progress.scaled:
                return scale_on_pool(job, state, self._bench, self._pool)
            # Under differential privacy nothing is validated, and the last weights are the result.
            if study.is_private and progress.step == job.training.rounds:
                return self._finish(job)
        return self._learn(ready)

    def _take_census(self) -> None:
        """At the start, and after each amendment."""
        record, state, jobs = self._record, self._state, self._bench.jobs
        period = Period(
            first_round=record.traffic.rounds,
            sites=[member.name for member in self._study.roster],
            study_digest=self._study.digest,
            after_training=all(map(state.is_done, jobs)),
        )
        totals = self._ask("census")
        record.census = read_census(self._study, totals)
        record.participation.append(period)
        if "radiomics/sum" in totals and not record.jobs["radiomics"].scaled:
            state.scale(jobs["radiomics"], *standardised(record.census, totals))
        contested = {
            n for job in jobs.values() if not state.is_done(job.name) for n in (job.name, job.rival)
        }
        record.to_revalidate = [
            name for name, job in record.jobs.items() if name in contested and job.learning.history
        ]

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
            tasks.append(self._task(job, action, progress.step, progress.current))
            if action == "train" and progress.step == 0:
                self._state.ranges[job.name] = first_ranges(
                    self._study, job, self._bench.layout(job), sum(tasks[-1].group_counts)
                )
            self._on_progress(job.name, progress.step, rounds + 1)
        totals = self._ask("tasks", tasks)
        for job, task in zip(jobs, tasks, strict=True):
            self._advance(job, task, totals)

    def _advance(self, job: Job, task: Task, totals: Values) -> None:
        progress = self._record.jobs[job.name]
        learning = progress.learning
        if not self._study.is_private:
            learning.history.append(validation_of(job, totals))
            if learning.best_round == task.step:
                progress.best = task.weights
        if task.action == "validate" or learning.has_stalled(job.training.patience):
            self._finish(job)
            return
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
        self._on_progress(job.name, progress.step + 1, progress.step + 1)

    def _evaluate(self) -> None:
        """The test patients' only round, after every choice has been made."""
        jobs = [job for job in self._bench.jobs.values() if job.scored]
        self._on_progress(Stage.EVALUATION, 0, 1)
        tasks = [self._task(job, "test", 0, self._record.jobs[job.name].best) for job in jobs]
        totals = self._ask("tasks", tasks)
        self._record.scores = {job.name: scores_of(self._study, job, totals) for job in jobs}
        self._on_progress(Stage.EVALUATION, 1, 1)

    def _task(self, job: Job, action: Action, step: int, weights: str) -> Task:
        assert self._record.census is not None
        return Task(
            job=job.name,
            stage=Stage.EVALUATION if action == "test" else job.stage,
            action=action,
            step=step,
            weights=weights,
            frozen={kind: weights.digest for kind, weights in self._state.frozen(job).items()},
            group_counts=group_counts(self._record.census, job, job.learns_from),
        )

    def _ask(self, purpose: Purpose, tasks: Sequence[Task] = ()) -> Values:
        ranges = {t.job: self._state.ranges[t.job] for t in tasks if t.action == "train"}
        request = Request(
            purpose=purpose,
            study=self._study.digest,
            run=self._study.run_id,
            fold=self._record.fold,
            round=self._record.traffic.rounds,
            tasks=tuple(tasks),
            ranges=Weights(ranges).digest,
            keep=tuple(sorted({job.best for job in self._record.jobs.values()})),
        )
        vector_format = reply_format(request, self._study, self._bench.layout)
        return self._link.exchange(request, vector_format, self._state.weights, ranges)
