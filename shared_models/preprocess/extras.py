"""Importing the packages that only some studies need."""

import importlib
import warnings
from types import ModuleType

from shared_models.errors import LungFedError


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import `module`, or say how to install it."""
    try:
        # lungmask switches off every UserWarning of the process as it is imported.
        with warnings.catch_warnings():
            return importlib.import_module(module)
    except ImportError as error:
        raise LungFedError(
            f"This needs the `{extra}` extra ({error}). "
            f'In the LungFed folder, run: pip install ".[{extra}]"'
        ) from error
