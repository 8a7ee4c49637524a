"""The model that FLARE's server and sites hold."""

import torch
from torch import nn


class Tensors(nn.Module):
    """Parameters of the given shapes."""

    def __init__(self, shapes: list[list[int]]) -> None:
        super().__init__()
        self.shapes = shapes
        self.tensors = nn.ParameterList(torch.rand(shape) for shape in shapes)
