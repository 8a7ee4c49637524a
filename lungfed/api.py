"""A trained model, for Python programs."""

from os import PathLike
from pathlib import Path

from shared_models.bundle.model import SavedModel
from shared_models.bundle.predict import Predictions, predict
from shared_models.training.runtime import Runtime

AnyPath = str | PathLike[str]


class Model:
    """Raises `shared_models.errors.LungFedError` for anything that the commands would refuse."""

    def __init__(self, folder: AnyPath, *, device: str = "auto") -> None:
        self._saved, self._runtime = SavedModel.load(Path(folder)), Runtime.choose(device)
        self.study = self._saved.study

    def predict(self, sheet: AnyPath, *, unet: AnyPath | None = None) -> Predictions:
        """Score each case of a cases sheet."""
        weights = Path(unet) if unet else None
        return predict(self._saved, Path(sheet), runtime=self._runtime, unet=weights)
