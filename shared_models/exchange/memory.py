"""Keeping a long-lived process's memory flat."""

import gc
from functools import cache


def release_messages() -> None:
    """Call after each round. The HTTP libraries leave each body in a reference cycle, and Python,
    which counts objects and not bytes, would let gigabytes of them pile up before it looked."""
    _set_aside_the_libraries()
    gc.collect()


@cache
def _set_aside_the_libraries() -> None:
    """PyTorch's own objects would make each collection take a fifth of a second."""
    gc.collect()
    gc.freeze()
