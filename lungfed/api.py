"""A trained model, for Python programs."""

from os import PathLike
from pathlib import Path

from shared_models.bundle.model import SavedModel
from shared_models.bundle.predict import Predictions, predict
from shared_models.ct.selection import Selection
from shared_models.training.runtime import Runtime

AnyPath = str | PathLike[str]


class Model:
    """Raises `shared_models.errors.LungFedError` for anything that the commands would refuse."""

    def __init__(self, folder: AnyPath, *, device: str = "auto") -> None:
        self._saved, self._runtime = SavedModel.load(Path(folder)), Runtime.choose(device)
        self.study = self._saved.study

    def predict(
        self,
        cases: AnyPath,
        *,
        mask: AnyPath | None = None,
        roi: str | int | None = None,
        series: str | int | None = None,
        slices: str | int | None = None,
        out: AnyPath | None = None,
        pages: bool = True,
        unet: AnyPath | None = None,
    ) -> Predictions:
        """Score a cases sheet, or one scan with its `mask`, `roi`, `series` or `slices`.

        Given `out`, write there what `lungfed predict` does.
        """
        selection = Selection(Path(cases), _path(mask), _text(roi), _text(series), _text(slices))
        return predict(
            self._saved,
            selection,
            runtime=self._runtime,
            out=_path(out),
            pages=pages,
            unet=_path(unet),
        )


def _path(given: AnyPath | None) -> Path | None:
    return Path(given) if given else None


def _text(given: str | int | None) -> str | None:
    return None if given is None else str(given)
