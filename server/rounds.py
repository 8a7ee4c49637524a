"""The one round loop, which serves every stage of a study."""

from collections.abc import Iterator, Sequence

from server.aggregation import aggregate, first_ranges
from server.census import group_counts, read_census, standardised
from server.link import Link
from server.public_jobs import run_at_server
from server.state import RunState
from shared_models.bundle.workbench import Workbench
from shared_models.evaluation.metrics import summarise
from shared_models.evaluation.results import Period, Validation
from shared_models.exchange.replies import reply_format
from shared_models.exchange.request import Action, Purpose, Request, Task
from shared_models.exchange.vector import Values
from shared_models.preprocess.cache import PreparedCase
from shared_models.study.plan import Job, Kind, Stage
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
        """Run a round, or a job at the server, and yield whenever the state is fit to be saved."""
        if self._record.scores is None:
            gpus = self._ask("check")["gpus"]
            self._say(f"All {len(self._study.roster)} sites are ready, {gpus} of them on a GPU.")
        while self._record.scores is None:
            periods = self._record.participation
            if not periods or periods[-1].study_digest != self._study.digest:
                self._take_census()
                self._revalidate()
            elif not (ready := self._ready_jobs()):
                self._evaluate()
            elif own := next((job for job in ready if job.at_server), None):
                run_at_server(own, self._state, self._bench, self._pool, self._on_progress)
            else:
                self._learn(ready)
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

    def _take_census(self) -> None:
        """At the start, and after each amendment."""
        period = Period(
            first_round=self._record.traffic.rounds,
            sites=[member.name for member in self._study.roster],
            study_digest=self._study.digest,
        )
        totals = self._ask("census")
        self._record.census = census = read_census(self._study, totals)
        self._record.participation.append(period)
        job = self._bench.jobs.get("radiomics")
        if job and not self._record.jobs[job.name].learning.history:
            self._state.begin(job, standardised(self._state.result(job.name), census, totals))

    def _revalidate(self) -> None:
        """Losses from before an amendment are of other patients. Measure again, on today's, the
        weights that later ones have to beat."""
        open_jobs = [job for job in self._bench.jobs.values() if not self._state.is_done(job.name)]
        contested = {job.name for job in open_jobs} | {job.rival for job in open_jobs}
        tasks = [
            self._task(self._bench.jobs[name], "validate", job.learning.best_round, job.best)
            for name, job in self._record.jobs.items()
            if name in contested and job.learning.history
        ]
        totals = self._ask("tasks", tasks) if tasks else {}
        for task in tasks:
            history = self._record.jobs[task.job].learning.history
            for earlier in history:
                earlier.superseded = True
            history[task.step] = self._validation(task, totals)

    def _learn(self, jobs: Sequence[Job]) -> None:
        """One round, shared by every job that waits for no other."""
        tasks = []
        for job in jobs:
            progress = self._record.jobs[job.name]
            step = len(progress.learning.history)
            action: Action = "train" if step < job.training.rounds else "validate"
            task = self._task(job, action, step, progress.current)
            if task.action == "train" and step == 0:
                self._state.ranges[job.name] = first_ranges(
                    self._bench.layout(job), job.training, sum(task.group_counts)
                )
            self._on_progress(job.name, step, job.training.rounds + 1)
            tasks.append(task)
        totals = self._ask("tasks", tasks)
        for job, task in zip(jobs, tasks, strict=True):
            self._advance(job, task, totals)

    def _advance(self, job: Job, task: Task, totals: Values) -> None:
        progress = self._record.jobs[job.name]
        learning = progress.learning
        learning.history.append(self._validation(task, totals))
        if learning.best_round == task.step:
            progress.best = task.weights
        if task.action == "train" and not learning.has_stalled(job.training.patience):
            update = aggregate(self._study, self._state, job, self._bench.layout(job), totals)
            self._link.offer(progress.current, update)
            return
        if job.rival and learning.best_loss > self._record.jobs[job.rival].learning.best_loss:
            progress.best = self._record.jobs[job.rival].best
        self._state.finish(job)
        self._on_progress(job.name, task.step + 1, task.step + 1)

    def _validation(self, task: Task, totals: Values) -> Validation:
        confusion = totals[f"{task.job}/confusion"]
        classifies = self._bench.jobs[task.job].kind is not Kind.AUTOENCODER
        return Validation(
            loss=totals[f"{task.job}/loss"] / confusion.sum(),
            accuracy=confusion.trace() / confusion.sum() if classifies else None,
        )

    def _evaluate(self) -> None:
        """The test patients' only round, after every choice has been made."""
        jobs = [job for job in self._bench.jobs.values() if job.scored]
        self._on_progress(Stage.EVALUATION, 0, 1)
        tasks = [self._task(job, "test", 0, self._record.jobs[job.name].best) for job in jobs]
        totals = self._ask("tasks", tasks)
        self._record.scores = {
            job.name: summarise(
                list(self._study.groups(job.kind.model)),
                totals[f"{job.name}/confusion"],
                totals[f"{job.name}/histogram"],
            )
            for job in jobs
        }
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
        request = Request(
            purpose=purpose,
            study=self._study.digest,
            run=self._record.run,
            fold=self._record.fold,
            round=self._record.traffic.rounds,
            tasks=tuple(tasks),
            keep=tuple(sorted({job.best for job in self._record.jobs.values()})),
        )
        ranges = {t.job: self._state.ranges[t.job] for t in tasks if t.action == "train"}
        vector_format = reply_format(request, self._study, self._bench.layout)
        return self._link.exchange(request, vector_format, self._state.weights, ranges)
