"""What the server asks of the sites, and the reasons for which a site may decline."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt

from shared_models.evaluation.calibration import Calibration
from shared_models.evaluation.credits import Provenance
from shared_models.exchange.codec import Change
from shared_models.exchange.weights import Floats, Weights
from shared_models.study.plan import Stage

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
JobName = Annotated[str, Field(pattern=r"^[a-z0-9_]{1,40}$")]
Purpose = Literal["check", "census", "tasks"]
Action = Literal["measure", "train", "validate", "calibrate", "test", "alone"]


class Strict(BaseModel):
    """Read from the other side, and so checked."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Task(Strict):
    """One job's part in a round. A site validates the weights it is given before it trains them."""

    job: JobName
    stage: Stage
    action: Action
    step: NonNegativeInt
    """The rounds that the job has been trained for; 0 unless it trains or validates."""
    weights: Digest
    frozen: dict[JobName, Digest]
    group_counts: tuple[NonNegativeInt, ...]
    """The federation's training lesions in each group."""
    calibration: Calibration | None = None
    """For a test."""

    @property
    def name(self) -> str:
        """Of its fields in the reply, and of its scores."""
        return f"{self.job.removesuffix('_m1')}_alone" if self.action == "alone" else self.job


class Request(Strict):
    """A round."""

    purpose: Purpose
    """A check asks whether a site is ready, and tells nothing of its patients."""
    study: Digest
    run: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    fold: NonNegativeInt
    round: NonNegativeInt
    tasks: tuple[Task, ...] = Field((), max_length=32)
    ranges: Digest = Weights({}).digest
    """Of the parcel's ranges."""
    keep: tuple[Digest, ...] = ()
    """Weights that a later round may name. A site forgets all others that this one doesn't."""
    provenance: Provenance = Provenance()

    @property
    def seal(self) -> bytes:
        """Begins the reply and keys its masks, so that it serves no other request."""
        return hashlib.sha256(self.model_dump_json().encode()).digest()

    @property
    def named_weights(self) -> set[str]:
        """The weights that a site must hold to answer."""
        return {digest for task in self.tasks for digest in (task.weights, *task.frozen.values())}


@dataclass(frozen=True, eq=False)
class Update:
    """How to get a job's new weights from those with digest `base`."""

    job: str
    base: str
    change: Change


@dataclass(frozen=True, eq=False)
class Parcel:
    """A request and the arrays that go with it."""

    request: Request
    ranges: Mapping[str, Floats] = field(default_factory=dict)
    """For each job that is trained, the range of each block of the reply."""
    deliveries: Mapping[str, Weights | Update] = field(default_factory=dict)
    """By digest, the weights that the site is not thought to hold."""


class Failure(IntEnum):
    """All that the server learns of what went wrong at a site. Flower's own codes are lower."""

    INTERNAL = 100
    BAD_REQUEST = 101
    OTHER_STUDY = 102
    MISSING_WEIGHTS = 103
    COHORT_CHANGED = 104
    OUT_OF_MEMORY = 106
    OTHER_VERSION = 107
    NOT_PREPARED = 108
    OUT_OF_ORDER = 109
    DISK = 110
    MALFORMED_REPLY = 111
    POLICY = 112
    BUDGET_SPENT = 113

    @property
    def explanation(self) -> str:
        """What to tell people on both sides, of the site in question."""
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Failure.INTERNAL: "it hit an error, which its errors.log describes",
    Failure.BAD_REQUEST: "it refused a request that the study doesn't call for",
    Failure.OTHER_STUDY: "it has not approved the current study package (`flwr client approve`)",
    Failure.MISSING_WEIGHTS: "it couldn't take in the weights",
    Failure.COHORT_CHANGED: "its cases have changed since the run began: it must restore them, "
    "or every site must approve an amendment (`flwr server amend`)",
    Failure.OUT_OF_MEMORY: "the model doesn't fit in its memory, even one lesion at a time: free "
    "some, use another --device, or choose a smaller network",
    Failure.OTHER_VERSION: "it runs another version of LungFed than the coordinator",
    Failure.NOT_PREPARED: "its cohort is not prepared for this study (`flwr client prepare`)",
    Failure.OUT_OF_ORDER: "its record of the run doesn't match the checkpoint: restore the newest "
    "checkpoint, try `flwr server amend`, or change the study's name to start a new run",
    Failure.POLICY: "its own policy doesn't allow this study",
    Failure.BUDGET_SPENT: "it has reached the limit of its privacy budget",
    Failure.DISK: "its disk is full, or can't be read",
    Failure.MALFORMED_REPLY: "its reply was malformed, too large or meant for another round",
}


class DeclinedError(Exception):
    """A site won't or can't answer. Only `failure` leaves it; `detail` goes to its own log."""

    def __init__(self, failure: Failure, detail: str = "") -> None:
        super().__init__(failure.name, detail)
        self.failure, self.detail = failure, detail
