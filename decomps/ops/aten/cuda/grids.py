"""cuDNN's grid sampler and affine grid."""

import torch
from torch import Tensor

from decomps.core.registry import decomposition
from metas.ops.aten.cuda.grids import MODES
from metas.ops.aten.grid_sampler import base_grid

aten = torch.ops.aten


@decomposition("aten.cudnn_grid_sampler")
def sampled(self: Tensor, grid: Tensor) -> Tensor:
    """`grid_sampler_2d`: bilinear, with zeros outside and the corners aligned."""
    return aten.grid_sampler_2d(self, grid, *MODES)


@decomposition("aten.cudnn_grid_sampler_backward")
def sampled_backward(self: Tensor, grid: Tensor, grad_output: Tensor) -> tuple[Tensor, Tensor]:
    """`grid_sampler_2d_backward`."""
    return aten.grid_sampler_2d_backward(grad_output, self, grid, *MODES, [True, True])


@decomposition("aten.cudnn_affine_grid_generator")
def affine_grid(theta: Tensor, N: int, C: int, H: int, W: int) -> Tensor:
    """theta (x, y, 1) for each pixel, with the corners at -1 and 1."""
    return (base_grid(theta, (H, W), True) @ theta.mT).view(N, H, W, 2)


@decomposition("aten.cudnn_affine_grid_generator_backward")
def affine_grid_backward(grad: Tensor, N: int, C: int, H: int, W: int) -> Tensor:
    """The sum over the pixels of grad (x, y, 1)."""
    return grad.flatten(1, 2).mT @ base_grid(grad, (H, W), True)
