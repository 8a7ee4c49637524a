"""Synthetic chest CT with subsolid nodules, for a demonstration that needs no real data."""

from simulations.phantoms.cohort import Phantoms, write_phantoms

__all__ = ["Phantoms", "write_phantoms"]
