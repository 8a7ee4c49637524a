"""LungFed's commands and Python API: `lungfed.load(folder).predict(sheet_or_scan)`."""

from os import PathLike
from typing import TYPE_CHECKING

# Nothing heavy is imported here, since every `flwr` command imports this package.
if TYPE_CHECKING:
    from lungfed.api import Model


def load(folder: str | PathLike[str], *, device: str = "auto") -> "Model":
    """A run's model, ready to predict."""
    from lungfed.api import Model

    return Model(folder, device=device)
