"""The study's tables for how it is evaluated and federated, and what it is compared with."""

from typing import Literal, Self

from pydantic import Field, model_validator

from shared_models.study.networks import Share
from shared_models.study.section import Section

MAX_FOLDS = 100


class Splitting(Section):
    """How patients are divided."""

    folds: int = Field(5, ge=2, le=MAX_FOLDS)
    """The first of this many folds holds the test patients."""
    cross_validate: bool = False
    """Train afresh for each fold, so that every patient is tested. `model/` is the first fold's."""
    repeats: int = Field(1, ge=1)
    """Cross-validate this many times, on other folds each time; 100 folds in all at most."""
    validation: float = Field(0.2, gt=0, lt=1)
    """Share of the other patients on which every choice is made."""

    @property
    def runs(self) -> int:
        """How often the models are trained."""
        return self.folds * self.repeats if self.cross_validate else 1

    @model_validator(mode="after")
    def _check_repeats(self) -> Self:
        if self.repeats > 1 and not self.cross_validate:
            raise ValueError("repeats needs cross_validate = true")
        if self.runs > MAX_FOLDS:
            raise ValueError(f"folds times repeats is {self.runs}; keep it to {MAX_FOLDS}")
        return self


class Federation(Section):
    """How the sites' training becomes one model. Every method reads only the masked sum."""

    method: Literal["fedavg", "fedprox", "fedadam"] = "fedavg"
    """FedProx holds each site near the round's weights; FedAdam runs Adam on the summed change."""
    mu: float = Field(0.01, gt=0, le=100)
    """FedProx's pull."""
    server_rate: float = Field(3.0, gt=0, le=1000)
    """FedAdam's step, in units of each network's learning rate in that round."""

    @property
    def proximal(self) -> float:
        """The weight of the proximal term in a site's loss."""
        return self.mu if self.method == "fedprox" else 0.0


class Baselines(Section):
    """What the federated models are compared with, on the same test patients."""

    size: bool = True
    """Logistic regression on the nodule's diameter, beside I-VISTA. Not under privacy.epsilon."""
    alone: bool = False
    """Each site also trains on its own patients only, and scores its own test patients. That
    model stays at the site, and only the total of the scores leaves."""


class Simulation(Section):
    """Settings that only `simulations/run.py` reads."""

    public_share: Share = 0.0
    """Without `--public`, the share of patients set aside, unlabelled, as the public pool."""
    labelled_share: float = Field(1.0, gt=0, le=1)
    """The share of training patients whose labels are used. The student learns from the scans of
    the others. Validation and test patients keep theirs."""
    pooled: bool = False
    """Also train on all the sites' patients in one place."""
    classifiers: bool = False
    """Also fit the six scikit-learn classifiers of I-VISTA's Table 2 on the pooled radiomics."""
