"""The `model/` folder: the study, and the weights of each network that a prediction needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from shared_models.errors import InputError
from shared_models.evaluation.results import notices
from shared_models.exchange.weights import Weights
from shared_models.storage import read_json, write_atomically, write_json
from shared_models.study.file import read_study, study_text
from shared_models.study.plan import Kind, plan
from shared_models.study.schema import Study

MODEL_FORMAT = 1
MODEL_FOLDER = "model"
MANIFEST = "model.json"
STUDY = "study.toml"


def saved_jobs(study: Study) -> dict[Kind, str]:
    """Each network of the finished models, and the job that it comes from."""
    jobs = plan(study)
    return {
        kind: name
        for model in study.models
        for kind, name in {**jobs[model].frozen, jobs[model].kind: model}.items()
    }


@dataclass(frozen=True, eq=False)
class SavedModel:
    """The finished models of a study."""

    study: Study
    weights: Mapping[Kind, Weights]

    def save(self, folder: Path) -> None:
        """Write the folder; the manifest comes last."""
        said = notices(synthetic=self.study.synthetic)
        for kind, weights in self.weights.items():
            weights.write(folder / f"{kind}.safetensors", {"notice": " ".join(said)})
        write_atomically(folder / STUDY, study_text(self.study))
        digests = {kind: weights.digest for kind, weights in self.weights.items()}
        write_json(folder / MANIFEST, {"notices": said, "weights": digests}, version=MODEL_FORMAT)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read a `model/` folder, or the one in a run's folder."""
        if (folder / MODEL_FOLDER / MANIFEST).is_file():
            folder = folder / MODEL_FOLDER
        if not (folder / MANIFEST).is_file():
            raise InputError(folder, f"it has no {MANIFEST}", "Give a run's model folder")
        digests = read_json(folder / MANIFEST, version=MODEL_FORMAT).get("weights", {})
        study = read_study(folder / STUDY)
        return cls(
            study,
            {
                kind: Weights.read(folder / f"{kind}.safetensors", digests.get(kind, ""))
                for kind in saved_jobs(study)
            },
        )
