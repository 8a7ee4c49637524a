"""The round loop's whole state, as one value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from server.census import group_counts
from shared_models.bundle.networks import build_network
from shared_models.evaluation.calibration import Calibration
from shared_models.evaluation.census import Census
from shared_models.evaluation.credits import Credit, Provenance
from shared_models.evaluation.metrics import Scores
from shared_models.evaluation.results import Fold, Learning, Period, Traffic
from shared_models.exchange.weights import Floats, Weights
from shared_models.ivista.fusion import BRANCHES, starting_mix
from shared_models.preprocess.scanner import UNKNOWN
from shared_models.study.plan import Job, Stage, plan
from shared_models.study.schema import Study
from shared_models.study.splits import Split, derive_seed
from shared_models.training.backbones import Pretrained
from shared_models.training.network import Network
from shared_models.training.runtime import Runtime
from shared_models.training.scaling import starting_arrays


class JobState(BaseModel):
    """Where a job stands. Weights are named by digest."""

    current: str
    """The weights that the next round validates and trains."""
    best: str
    """Those that would be kept if it ended now; once the job is done, its result."""
    moments: str = ""
    """FedAdam's."""
    learning: Learning = Learning()
    step: int = 0
    """The rounds that `current` has been trained for."""
    set_up: bool = False
    """Whether it has been given its scaling, or its mix."""
    done: bool = False


class Finished(BaseModel):
    """The first fold's models."""

    weights: dict[str, str]
    calibration: dict[str, Calibration]
    provenance: Provenance


class Record(BaseModel):
    """All of the state but its arrays."""

    protocol: str
    participation: list[Period] = []
    public: str = ""
    """The digest of the public pool."""
    credits: list[Credit] = []
    traffic: Traffic = Traffic()
    first: dict[str, str] = {}
    """Jobs' first weights, if a later fold or a baseline will start from them."""
    censuses: list[Census] = []
    counted: int = 0
    """The folds before this one are done, or have been counted since the last amendment."""
    fold: int = 0
    jobs: dict[str, JobState] = {}
    to_revalidate: list[str] = []
    """Jobs whose best loss dates from before the last amendment."""
    calibration: dict[str, Calibration] = {}
    folds: list[Fold] = []
    """Those that have been tested."""
    tally: str = ""
    """The digest of the sum of their tests' totals."""
    model: Finished | None = None
    scores: dict[str, Scores] | None = None
    """On the test patients of every fold. The run is over once they are known."""

    @property
    def census(self) -> Census:
        """The current fold's."""
        return self.censuses[self.fold]

    @property
    def provenance(self) -> Provenance:
        """For the model card."""
        spacings = (name for name, count in self.censuses[0].spacings.items() if count)
        known = tuple(name for name in spacings if name != UNKNOWN)
        sites = {site: None for period in self.participation for site in period.sites}
        return Provenance(sites=tuple(sites), credits=tuple(self.credits), spacings=known)


@dataclass(eq=False)
class RunState:
    """A record and the arrays that it names."""

    record: Record
    weights: dict[str, Weights] = field(default_factory=dict)
    ranges: dict[str, Floats] = field(default_factory=dict)
    """For each job in progress, the codec's ranges for its next round."""

    @classmethod
    def new(cls, study: Study, pretrained: Pretrained) -> Self:
        """Make every first network now, so that missing weights stop a run before it begins."""
        state = cls(Record(protocol=study.protocol_digest))
        for job in plan(study).values():
            if job.starts_from is None:
                with Runtime.choose("cpu").seeded(derive_seed(study, "weights", job.kind)):
                    state.begin(job, Weights.of(build_network(study, job, pretrained)))
        if study.split.runs > 1 or study.baselines.alone or study.simulation.pooled:
            state.record.first = {name: job.best for name, job in state.record.jobs.items()}
        return state

    def begin(self, job: Job, weights: Weights) -> None:
        """Give a job its first weights."""
        digest, learning = self.hold(weights), Learning(keeps_last=job.training.keep == "last")
        self.record.jobs[job.name] = JobState(
            current=digest, best=digest, learning=learning, done=job.fixed
        )

    def first_weights(self, job: Job) -> Weights:
        """Those of a job that follows no training at the sites. No patient has moved them."""
        if job.starts_from:
            return self.result(job.starts_from)
        return self.weights[self.record.first[job.name]]

    def begin_next_fold(self, study: Study) -> None:
        """Forget all that the sites' patients have taught. Pre-training read none of them."""
        record, jobs = self.record, plan(study)
        record.fold, record.calibration = record.fold + 1, {}
        record.jobs = {n: j for n, j in record.jobs.items() if jobs[n].stage is Stage.PRETRAINING}
        for name in [name for name in record.first if name not in record.jobs]:
            self.begin(jobs[name], self.first_weights(jobs[name]))

    def scale(self, job: Job, network: Network, sums: NDArray[np.float64]) -> None:
        """Set how a job that hasn't started yet standardises its features."""
        self._set_up(job, starting_arrays(network, sums, group_counts(self.record.census, job)))

    def mix(self, job: Job) -> None:
        """Weigh the branches of a fusion that hasn't started yet."""
        losses = {name: self.record.jobs[name].learning.best_loss for name in BRANCHES}
        self._set_up(job, starting_mix(losses, self.record.census.patients[Split.VALIDATION]))

    def _set_up(self, job: Job, arrays: Mapping[str, Floats]) -> None:
        self.begin(job, Weights({**self.result(job.name).arrays, **arrays}))
        self.record.jobs[job.name].set_up = True

    def hold(self, weights: Weights) -> str:
        """Keep weights for as long as the record names the digest that this returns."""
        self.weights[weights.digest] = weights
        return weights.digest

    def finish(self, job: Job) -> None:
        """End a job; its best weights are its result."""
        progress = self.record.jobs[job.name]
        progress.current, progress.moments, progress.done = progress.best, "", True
        self.ranges.pop(job.name, None)

    def drop_unnamed_weights(self) -> None:
        """Free the weights that the record no longer names."""
        record = self.record
        named = {d for job in record.jobs.values() for d in (job.current, job.best, job.moments)}
        named |= {record.tally, *record.first.values()}
        named.update(record.model.weights.values() if record.model else ())
        self.weights = {digest: self.weights[digest] for digest in sorted(named - {""})}

    def result(self, job: str) -> Weights:
        """A finished job's weights."""
        return self.weights[self.record.jobs[job].best]

    def frozen(self, job: Job) -> dict[str, Weights]:
        """The networks whose features `job` reads."""
        return {name: self.result(name) for name in job.frozen}

    def is_done(self, job: str) -> bool:
        """Whether a job has ended."""
        return job in self.record.jobs and self.record.jobs[job].done
