"""Chests drawn from ellipses, whose right answers are known exactly."""

from pathlib import Path

import numpy as np

from shared_models.ct.scan import Lesion, Mask, Scan


class Chest:
    """One slice, 400 mm wide, with the origin at its centre. A hollow couch touches the back."""

    def __init__(self, pixel_mm=(1.0, 1.0)):
        self.pixel_mm = pixel_mm
        self.y, self.x = np.meshgrid(
            *(np.arange(-200, 200, mm) + mm / 2 for mm in pixel_mm), indexing="ij"
        )
        self.body = self.ellipse(0, 0, 115, 165)
        self.lungs = self.ellipse(0, -72, 80, 55) | self.ellipse(0, 72, 80, 55)
        self.trachea = self.ellipse(-10, -5, 9, 9)
        self.couch = (abs(self.y - 135) < 21) & (abs(self.x) < 180)
        self.hu = np.full(self.y.shape, -1000, np.float32)
        self.hu[self.couch] = 200
        self.hu[(abs(self.y - 135) < 18) & (abs(self.x) < 177)] = -900
        self.hu[self.body], self.hu[self.lungs], self.hu[self.trachea] = 30, -830, -1000
        self.hu += np.random.default_rng(0).normal(0, 15, self.hu.shape)

    def ellipse(self, y_mm, x_mm, half_height_mm, half_width_mm):
        return np.hypot((self.y - y_mm) / half_height_mm, (self.x - x_mm) / half_width_mm) < 1

    def add_nodule(self, y_mm, x_mm, radius_mm, hu=30):
        """Draw the part of a disc that lies in the lungs, and return it."""
        nodule = self.ellipse(y_mm, x_mm, radius_mm, radius_mm) & self.lungs
        self.hu[nodule] = hu
        return nodule


def scan_of(hu, pixel_mm=(1.0, 1.0), heights_mm=None, reads=None):
    """A scan of (z, y, x) values, 2 mm apart by default. `reads` collects the slices decoded."""
    positions_mm = np.zeros((len(hu), 3))
    positions_mm[:, 2] = 2.0 * np.arange(len(hu)) if heights_mm is None else heights_mm

    def read_hu(slices):
        if reads is not None:
            reads.extend(slices)
        return np.array([hu[index] for index in slices], np.float32)

    return Scan(
        source=Path("drawn"),
        shape=(len(hu), *hu[0].shape),
        positions_mm=positions_mm,
        y_direction=np.array([0.0, 1, 0]),
        x_direction=np.array([1.0, 0, 0]),
        pixel_mm=pixel_mm,
        read_hu=read_hu,
    )


def lesion_of(hu, voxels, **geometry):
    slices = tuple(np.flatnonzero(voxels.any(axis=(1, 2))).tolist())
    mask = Mask(slices=slices, voxels=voxels[list(slices)])
    return Lesion(image=scan_of(hu, **geometry), mask=mask, slices=slices)


def dice(a, b):
    return 2 * (a & b).sum() / (a.sum() + b.sum())
