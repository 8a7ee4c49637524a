"""Keeping a long-lived process's memory flat."""

import gc
from functools import cache


def release_messages() -> None:
    """Call after each round. Flower and the HTTP libraries leave reference cycles, some around
    large buffers, and Python, which counts objects and not bytes, would let those pile up."""
    _set_aside_the_libraries()
    gc.collect()


@cache
def _set_aside_the_libraries() -> None:
    """PyTorch's own objects would make each collection take a fifth of a second."""
    gc.collect()
    gc.freeze()
