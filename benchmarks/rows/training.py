"""The rows of `benchmarks/training.py`."""

from benchmarks.row import Comparison, Options, UnavailableError
from benchmarks.training import COMPARISONS
from shared_models.training.runtime import Runtime


def measure(name: str, options: Options) -> Comparison:
    """On the GPU if there is one."""
    return COMPARISONS[name](Runtime.choose())


def on_gpu(name: str, options: Options) -> Comparison:
    """For the `paper` recipe, which is too slow without one."""
    if Runtime.choose().device.type != "cuda":
        raise UnavailableError("it needs a GPU")
    return measure(name, options)
