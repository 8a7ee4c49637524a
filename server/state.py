"""The round loop's whole state, as one value."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from shared_models.bundle.networks import build_network
from shared_models.evaluation.metrics import Scores
from shared_models.evaluation.results import Census, Learning, Period, Traffic
from shared_models.exchange.weights import Floats, Weights
from shared_models.study.plan import Job, Kind, plan
from shared_models.study.schema import Study
from shared_models.study.splits import derive_seed
from shared_models.training.backbones import Pretrained
from shared_models.training.runtime import Runtime

# Below this share of its mean, a feature's spread is rounding error, and it counts as constant.
SMALLEST_RELATIVE_SD = 1e-6


class JobState(BaseModel):
    """Where a job stands. Weights are named by digest."""

    current: str
    """The weights that the next round validates and trains."""
    best: str
    """Those with the lowest validation loss so far; once the job is done, its result."""
    learning: Learning = Learning()
    step: int = 0
    """The rounds that `current` has been trained for."""
    scaled: bool = False
    """Whether a branch's features have been given their mean and standard deviation."""
    done: bool = False


class Record(BaseModel):
    """All of the state but its arrays."""

    protocol: str
    participation: list[Period] = []
    """The last is the one that `census` counts."""
    public: str = ""
    """The digest of the public pool."""
    fold: int = 0
    traffic: Traffic = Traffic()
    census: Census | None = None
    jobs: dict[str, JobState] = {}
    to_revalidate: list[str] = []
    """Jobs whose best loss dates from before the last amendment."""
    scores: dict[str, Scores] | None = None
    """On the test patients. The run is over once they are known."""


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
        return state

    def begin(self, job: Job, weights: Weights) -> None:
        """Give a job its first weights."""
        digest = self.hold(weights)
        self.record.jobs[job.name] = JobState(current=digest, best=digest)

    def scale(self, job: Job, mean: NDArray[np.float64], sd: NDArray[np.float64]) -> None:
        """Set how a branch that hasn't started yet standardises its features."""
        sd = np.where(sd > SMALLEST_RELATIVE_SD * np.abs(mean), sd, 1)
        scaling = {"mean": mean.astype(np.float32), "sd": sd.astype(np.float32)}
        self.begin(job, Weights({**self.result(job.name).arrays, **scaling}))
        self.record.jobs[job.name].scaled = True

    def hold(self, weights: Weights) -> str:
        """Keep weights for as long as a job names the digest that this returns."""
        self.weights[weights.digest] = weights
        return weights.digest

    def finish(self, job: Job) -> None:
        """End a job; its best weights are its result."""
        progress = self.record.jobs[job.name]
        progress.current, progress.done = progress.best, True
        self.ranges.pop(job.name, None)

    def drop_unnamed_weights(self) -> None:
        """Free the weights that no job names any longer."""
        named = {digest for job in self.record.jobs.values() for digest in (job.current, job.best)}
        self.weights = {digest: self.weights[digest] for digest in sorted(named)}

    def result(self, job: str) -> Weights:
        """A finished job's weights."""
        return self.weights[self.record.jobs[job].best]

    def frozen(self, job: Job) -> dict[Kind, Weights]:
        """The networks whose features `job` reads."""
        return {kind: self.result(name) for kind, name in job.frozen.items()}

    def is_done(self, job: str) -> bool:
        """Whether a job has ended."""
        return job in self.record.jobs and self.record.jobs[job].done
