"""Subsolid nodules: how their size and solid part depend on the class, and how they look.

The figures are chosen to make a task that is learnable but not trivial. They aren't clinical data.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

# Median diameter in millimetres, and mean diameter of the solid part as a share of it.
TYPICAL = {"AAH": (11.5, -0.03), "AIS": (13.0, 0.07), "MIA": (17.0, 0.36), "IAC": (21.5, 0.60)}
LOG_DIAMETER_SD = 0.19
SOLID_SHARE_SD = 0.17
DIAMETER_RANGE_MM = (8.0, 30.0)
MAX_SOLID_SHARE = 0.9
GROUND_GLASS_RANGE_HU = (-560.0, -440.0)
SOLID_HU = 30.0
# The furthest that a lobed, stretched nodule's edge lies from its centre, in radii.
MAX_REACH = 1.25


@dataclass(frozen=True, kw_only=True)
class Nodule:
    """All that the class decides about a nodule."""

    diameter_mm: float
    solid_share: float
    """The solid part's diameter over the nodule's; 0 for pure ground glass."""


def sample_nodule(label: str, rng: np.random.Generator) -> Nodule:
    """A nodule of this class."""
    diameter_mm, solid_share = TYPICAL[label]
    diameter_mm *= np.exp(rng.normal(0, LOG_DIAMETER_SD))
    return Nodule(
        diameter_mm=float(np.clip(diameter_mm, *DIAMETER_RANGE_MM)),
        solid_share=float(np.clip(rng.normal(solid_share, SOLID_SHARE_SD), 0, MAX_SOLID_SHARE)),
    )


def paint_nodule(
    hu: NDArray[np.float32],
    nodule: Nodule,
    offsets_mm: tuple[NDArray[np.float32], ...],
    rng: np.random.Generator,
) -> NDArray[np.bool_]:
    """Add a nodule to `hu` (z, y, x) and return its mask.

    `offsets_mm` are the z, y and x of the voxels from its centre, and broadcast to `hu`.
    """
    z, y, x = offsets_mm
    stretch = float(rng.uniform(0.9, 1.1))
    angle = np.arctan2(y, x)
    lobes = 1 + sum(rng.uniform(0, 0.05) * np.cos(k * angle + rng.uniform(0, 7)) for k in (3, 5))
    distance_mm = np.sqrt(z**2 + (y * stretch) ** 2 + (x / stretch) ** 2) / lobes
    radius_mm = nodule.diameter_mm / 2
    # Vessels stay visible through ground glass.
    glass_hu = np.maximum(hu, rng.uniform(*GROUND_GLASS_RANGE_HU))
    hu += expit((radius_mm - distance_mm) / 0.5) * (glass_hu - hu)
    if nodule.solid_share > 0:
        solid_mm = nodule.solid_share * radius_mm
        hu += min(solid_mm, 1) * expit((solid_mm - distance_mm) / 0.4) * (SOLID_HU - hu)
    return distance_mm <= radius_mm
