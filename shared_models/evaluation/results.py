"""What a run found, as `metrics.json` holds it."""

from typing import Any, Self

from pydantic import BaseModel

from shared_models.evaluation.metrics import Scores
from shared_models.study.networks import Model
from shared_models.study.privacy import Privacy
from shared_models.study.schema import Study
from shared_models.study.splits import Split

METRICS_FORMAT = 1
METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
SYNTHETIC_NOTICE = "Synthetic data: trained on computer-made phantoms, not on patients."
NOISED_NOTICE = (
    "Under differential privacy these counts and scores are noised and rough, and a patient counts "
    "once. Exact scores stay at the sites."
)
RESEARCH_NOTICE = "For research. Not a medical device."


class Census(BaseModel):
    """The federation's cohort."""

    patients: dict[Split, int]
    lesions: dict[Model, dict[Split, list[int]]]
    """For each model and split, the count in each of the model's groups."""
    excluded: int | None
    """Rows that the sheets exclude. Not released under differential privacy."""


class Validation(BaseModel):
    """One set of weights on the validation patients."""

    loss: float
    accuracy: float | None = None
    superseded: bool = False
    """Measured before an amendment, on other patients, and so not comparable."""


class Learning(BaseModel):
    """How one job went."""

    history: list[Validation] = []
    """After 0, 1, 2, ... rounds."""

    @property
    def best_round(self) -> int:
        """The first round with the lowest validation loss."""
        steps = [step for step, found in enumerate(self.history) if not found.superseded]
        return min(steps, key=lambda step: self.history[step].loss)

    @property
    def best_loss(self) -> float:
        """The validation loss in that round."""
        return self.history[self.best_round].loss

    def has_stalled(self, patience: int) -> bool:
        """Whether the last `patience` rounds brought nothing. Never, if `patience` is 0."""
        return 0 < patience < len(self.history) and self.best_round < len(self.history) - patience


class Distilled(BaseModel):
    """The student against teacher M2, on the validation patients."""

    teacher_loss: float
    student_loss: float
    student_kept: bool
    public_scans: int


class Traffic(BaseModel):
    """What the rounds cost."""

    rounds: int = 0
    bytes_to_sites: int = 0
    bytes_from_sites: int = 0


class Period(BaseModel):
    """Who took part in each round from `first_round` until the next period. Rounds count from 0."""

    first_round: int
    sites: list[str]
    study_digest: str
    after_training: bool
    """Whether only the test was left."""


class Results(BaseModel):
    """A run, or a saved model on a new cohort, for which only `models` is known."""

    study: str
    study_digest: str
    seed: int
    synthetic: bool
    scored_on: str
    models: dict[str, Scores]
    participation: list[Period] = []
    census: Census | None = None
    learning: dict[str, Learning] = {}
    distillation: dict[str, Distilled] = {}
    traffic: Traffic | None = None
    privacy: Privacy | None = None
    """Set if the counts and scores here are noised. Its epsilon includes what amendments spent."""

    @classmethod
    def of(cls, study: Study, **found: Any) -> Self:
        """Results that say which study they come from."""
        return cls(
            study=study.name,
            study_digest=study.digest,
            seed=study.seed,
            synthetic=study.synthetic,
            **found,
        )

    @property
    def notices(self) -> list[str]:
        """What every output says about itself."""
        return notices(synthetic=self.synthetic) + [NOISED_NOTICE] * bool(self.privacy)


def notices(*, synthetic: bool) -> list[str]:
    """What every output says about itself."""
    return [SYNTHETIC_NOTICE, RESEARCH_NOTICE] if synthetic else [RESEARCH_NOTICE]
