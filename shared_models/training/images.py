"""Scaling and augmenting batches of images on their device. One draw serves a whole lesion."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from shared_models.training.runtime import send

# ImageNet's channel statistics, averaged, since CT is grey.
GREY_MEAN, GREY_SD = 0.449, 0.226


def standardise(grey: Tensor) -> Tensor:
    """Grey levels 0 to 255, as pretrained backbones expect them."""
    return (grey.float() / 255 - GREY_MEAN) / GREY_SD


def flip_and_turn(images: Tensor) -> Tensor:
    """One of the square's eight symmetries, which blur nothing. (lesions, ..., side, side)."""
    heads = send(torch.rand(3, len(images), *[1] * (images.ndim - 1)) < 0.5, images.device)
    images = torch.where(heads[0], images.flip(-1), images)
    images = torch.where(heads[1], images.flip(-2), images)
    return torch.where(heads[2], images.transpose(-1, -2), images)


def flip_and_tilt(images: Tensor, max_degrees: float) -> Tensor:
    """A left-right flip and a small rotation. (lesions, slices, side, side)."""
    angle = (2 * torch.rand(len(images)) - 1) * math.radians(max_degrees)
    flip = torch.where(torch.rand(len(images)) < 0.5, -1.0, 1.0)
    cos, sin, zero = angle.cos(), angle.sin(), torch.zeros_like(angle)
    matrices = torch.stack([flip * cos, -sin, zero, flip * sin, cos, zero], 1).view(-1, 2, 3)
    matrices, grey = send(matrices, images.device), images.float()
    grid = functional.affine_grid(matrices, list(images.shape), align_corners=False)
    return functional.grid_sample(grey, grid, padding_mode="border", align_corners=False)
