"""The `model/` folder: the study, the weights and calibration that a prediction needs, a card."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from shared_models.bundle.card import CARD_FILE, model_card
from shared_models.bundle.networks import usable
from shared_models.bundle.scoring import Scored
from shared_models.bundle.workbench import Frozen, Workbench
from shared_models.errors import InputError
from shared_models.evaluation.calibration import Calibration
from shared_models.evaluation.credits import Provenance
from shared_models.evaluation.results import Results, notices
from shared_models.exchange.weights import Weights
from shared_models.preprocess.cache import PreparedCase
from shared_models.storage import read_json, write_atomically, write_json
from shared_models.study.file import read_study, study_text
from shared_models.study.networks import Model
from shared_models.study.plan import plan
from shared_models.study.schema import Study

MODEL_FORMAT = 2
MODEL_FOLDER = "model"
MANIFEST = "model.json"
STUDY = "study.toml"


class Manifest(BaseModel):
    """`model.json`"""

    notices: list[str]
    weights: dict[str, str]
    """Each job's digest."""
    calibration: dict[str, Calibration]
    provenance: Provenance


def saved_jobs(study: Study) -> list[str]:
    """The jobs whose results make up the finished models."""
    jobs = plan(study)
    return [name for model in study.models for name in (*jobs[model].frozen, model)]


@dataclass(frozen=True, eq=False)
class SavedModel:
    """The finished models of a study."""

    study: Study
    weights: Frozen
    calibration: Mapping[str, Calibration]
    provenance: Provenance

    def score(self, bench: Workbench, model: Model, cases: Sequence[PreparedCase]) -> Scored:
        """Those of `cases` that `model` can read."""
        job = bench.jobs[model]
        return Scored.by(bench, job, usable(cases, job), self.weights, self.calibration[model])

    def save(self, folder: Path, results: Results | None = None) -> None:
        """Write the folder; the manifest comes last.

        Only the federation's `results` go on the card: a site's own must not travel with a model.
        """
        manifest = Manifest(
            notices=notices(synthetic=self.study.synthetic),
            weights={name: weights.digest for name, weights in self.weights.items()},
            calibration=dict(self.calibration),
            provenance=self.provenance,
        )
        for name, weights in self.weights.items():
            weights.write(folder / f"{name}.safetensors", {"notice": " ".join(manifest.notices)})
        write_atomically(folder / STUDY, study_text(self.study))
        write_atomically(folder / CARD_FILE, model_card(self.study, self.provenance, results))
        write_json(folder / MANIFEST, manifest.model_dump(mode="json"), version=MODEL_FORMAT)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read a `model/` folder, or the one in a run's folder."""
        if (folder / MODEL_FOLDER / MANIFEST).is_file():
            folder = folder / MODEL_FOLDER
        if not (folder / MANIFEST).is_file():
            raise InputError(folder, f"it has no {MANIFEST}", "Give a run's model folder")
        damaged = InputError(folder / MANIFEST, "it is damaged", "Restore the folder from a copy")
        try:
            manifest = Manifest.model_validate(read_json(folder / MANIFEST, version=MODEL_FORMAT))
        except ValidationError as error:
            raise damaged from error
        study, fitted = read_study(folder / STUDY), manifest.calibration
        if not all(m in fitted and fitted[m].suits(len(study.groups(m))) for m in study.models):
            raise damaged
        weights = {
            name: Weights.read(folder / f"{name}.safetensors", manifest.weights.get(name, ""))
            for name in saved_jobs(study)
        }
        return cls(study, weights, fitted, manifest.provenance)
