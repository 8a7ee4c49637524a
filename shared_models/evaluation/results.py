"""What a run found, as `metrics.json` holds it."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from shared_models.evaluation.census import Census
from shared_models.evaluation.credits import Credit
from shared_models.evaluation.metrics import Estimate, Scores
from shared_models.storage import read_json
from shared_models.study.privacy import Privacy
from shared_models.study.schema import Study

METRICS_FORMAT = 2
METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
SYNTHETIC_NOTICE = "Synthetic data: trained on computer-made phantoms, not on patients."
NOISED_NOTICE = (
    "Under differential privacy these counts and scores are noised and rough, and a patient counts "
    "once. Exact scores stay at the sites."
)
RESEARCH_NOTICE = "For research. Not a medical device."
PACKAGES = ("lungfed", "flwr", "torch", "timm", "numpy")
# Each model, and what its AUC is set against where both were scored.
COMPARISONS = {
    "ivista": (
        "swin",
        "cae",
        "radiomics",
        "size",
        "ivista_alone",
        "ivista_pooled",
        "ivista_shared",
    ),
    "ivista_student": ("ivista_teacher",),
    "kdbbn": ("kdbbn_alone", "kdbbn_pooled", "kdbbn_shared"),
    "kdbbn_student": ("kdbbn_teacher",),
}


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
    keeps_last: bool = False

    @property
    def best_round(self) -> int:
        """The round that is kept: the last, or the first with the lowest validation loss."""
        return len(self.history) - 1 if self.keeps_last else self._lowest_round

    @property
    def _lowest_round(self) -> int:
        steps = [step for step, found in enumerate(self.history) if not found.superseded]
        return min(steps, key=lambda step: self.history[step].loss)

    @property
    def best_loss(self) -> float:
        """The validation loss in that round."""
        return self.history[self.best_round].loss

    def has_stalled(self, patience: int) -> bool:
        """Whether the last `patience` rounds brought nothing. Never, if `patience` is 0."""
        return (
            0 < patience < len(self.history) and self._lowest_round < len(self.history) - patience
        )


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
    seconds: float = 0.0
    """While the server ran, its waiting for sites included."""


class Fold(BaseModel):
    """One training of the models."""

    auc: dict[str, float | None]
    learning: dict[str, Learning]
    distillation: dict[str, Distilled]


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
    """Over all folds. Where cross-validation is repeated, a lesion counts once in each repeat."""
    participation: list[Period] = []
    census: Census | None = None
    learning: dict[str, Learning] = {}
    distillation: dict[str, Distilled] = {}
    """These three are the first fold's, like the saved model."""
    folds: list[Fold] = []
    credits: list[Credit] = []
    versions: dict[str, str] = {}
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
            versions={"python": platform.python_version()} | {p: version(p) for p in PACKAGES},
            **found,
        )

    @property
    def differences(self) -> dict[str, dict[str, Estimate]]:
        """Each model's AUC minus that of others, on the same patients."""
        models = self.models
        found = {
            name: {other: models[name].minus(models[other]) for other in others if other in models}
            for name, others in COMPARISONS.items()
            if name in models
        }
        return {name: against for name, against in found.items() if against}

    @property
    def notices(self) -> list[str]:
        """What every output says about itself."""
        return notices(synthetic=self.synthetic) + [NOISED_NOTICE] * bool(self.privacy)


def read_results(folder: Path) -> Results:
    """A finished run's."""
    return Results.model_validate(read_json(folder / METRICS_FILE, version=METRICS_FORMAT))


def notices(*, synthetic: bool) -> list[str]:
    """What every output says about itself."""
    return [SYNTHETIC_NOTICE, RESEARCH_NOTICE] if synthetic else [RESEARCH_NOTICE]


def tested_patients(study: Study, whose: str) -> str:
    """For `Results.scored_on`."""
    split = study.split
    if not split.cross_validate:
        return f"{whose} test patients"
    repeats = f"{split.repeats} x " * (split.repeats > 1)
    return f"{whose} patients, by {repeats}{split.folds}-fold cross-validation"
