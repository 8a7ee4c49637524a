"""KDBBN's heat map, from the images that the network read back on to the scan's slices."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from shared_models.ct.scan import Mask
from shared_models.preprocess.boxes import Box, resize, resize_mask
from shared_models.preprocess.morphology import fill_holes

HIGH_RISK = 0.75
"""The high-risk area is the part of the heat map that reaches this."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Heat:
    """A heat map on the slices of a scan."""

    slices: tuple[int, ...]
    levels: NDArray[np.float32]
    """(len(slices), y, x): from 0 to 1 over all that is shown, and 0 elsewhere."""
    shown: NDArray[np.bool_]
    """(len(slices), y, x): what KDBBN's images kept of the slices."""

    @property
    def high_risk(self) -> NDArray[np.bool_]:
        """(len(slices), y, x). Empty only if the map is flat."""
        return self.levels >= HIGH_RISK

    @property
    def area(self) -> Mask | None:
        """`high_risk` on the slices that have any of it."""
        voxels = self.high_risk
        marked = np.flatnonzero(voxels.any(axis=(1, 2)))
        slices = tuple(self.slices[at] for at in marked)
        return Mask(slices=slices, voxels=voxels[marked]) if slices else None


@dataclass(frozen=True, kw_only=True, eq=False)
class Activations:
    """One group's class activation maps, on the grid of the images that KDBBN read."""

    maps: NDArray[np.float32]
    """(slices, size, size)"""
    images: NDArray[np.uint8]
    """(slices, size, size)"""
    slices: NDArray[np.int64]
    """(slices,): the scan's slice that each image is of."""
    boxes: NDArray[np.int64]
    """(slices, 4): the `Box` of that slice that each image shows."""

    def write(self, path: Path) -> None:
        """For a worker to `read`."""
        path.write_bytes(save({name: np.ascontiguousarray(a) for name, a in vars(self).items()}))

    @classmethod
    def read(cls, path: Path) -> Self:
        """What `write` stored."""
        return cls(**load_file(path))

    def on_slices(self, shape: tuple[int, ...]) -> Heat:
        """Undo the resize and the crop, for slices of (y, x) `shape`."""
        levels = np.zeros((len(self.slices), *shape), np.float32)
        shown = np.zeros(levels.shape, np.bool_)
        for at, edges in enumerate(self.boxes.tolist()):
            box = Box(*edges)
            size = (box.bottom - box.top, box.right - box.left)
            _paste(resize(self.maps[at], size), box, levels[at])
            _paste(resize_mask(fill_holes(self.images[at] > 0), size), box, shown[at])
        values = levels[shown]
        spread = np.ptp(values) if values.size else 0
        levels[:] = 0
        if spread:
            levels[shown] = (values - values.min()) / spread
        return Heat(slices=tuple(self.slices.tolist()), levels=levels, shown=shown)


def _paste(part: np.ndarray, box: Box, whole: np.ndarray) -> None:
    """Put `part` at `box`, which may reach past any edge of `whole`."""
    top, left = max(box.top, 0), max(box.left, 0)
    target = Box(top, left, box.bottom, box.right).cut(whole)
    target[:] = part[top - box.top :, left - box.left :][: len(target), : target.shape[1]]
