"""Pairwise distances."""

import math

import torch
from torch import Tensor

from decomps.blocks.indexing import add_rows, arange
from decomps.blocks.segments import last_started
from decomps.core.registry import decomposition
from metas.checks import FLOATS, guard_or_false
from metas.ops.aten.distance import uses_products
from metas.outputs import on_cpu


def _sign(x: Tensor) -> Tensor:
    """Unlike `torch.sign`, NaN for NaN."""
    return torch.where(x.isnan(), x, x.sign())


def _norm(difference: Tensor, p: float) -> Tensor:
    if p == 0 or guard_or_false(difference.shape[-1] == 0):
        return _sign(difference).abs().sum(-1)
    return torch.linalg.vector_norm(difference, p, dim=-1)


def _distance_backward(grad: Tensor, difference: Tensor, p: float, distance: Tensor) -> Tensor:
    """`grad` times the derivative of each distance with respect to its first point.

    Coincident points get 0. With p = inf, every tied coordinate gets the whole gradient.
    """
    grad, distance, size = grad[..., None], distance[..., None], difference.abs()
    if p == 0:
        return torch.zeros_like(difference)
    if p == 1:
        return grad * _sign(difference)
    if p == math.inf:
        return grad * _sign(difference) * (1 - _sign(size - distance).abs())
    if p == 2:
        return torch.where(distance == 0, 0, grad * difference / distance)
    gradient = grad * _sign(difference) * size.pow(p - 1) / distance.pow(p - 1)
    return torch.where((distance == 0) | (size == 0) if p < 1 else distance == 0, 0, gradient)


def _pairs(points: Tensor) -> tuple[Tensor, Tensor]:
    """The rows i < j of every pair, in the order of the upper triangle."""
    n = points.shape[0]
    pairs, row = n * (n - 1) // 2, arange(n, points)
    starts = row * n - torch.div(row * (row + 1), 2, rounding_mode="floor")
    i = last_started(starts, pairs)
    return i, arange(pairs, points) - starts.index_select(0, i) + i + 1


@decomposition("aten._pdist_forward", dtypes=FLOATS)
def pdist_forward(self: Tensor, p: float = 2.0) -> Tensor:
    """|x_i - x_j|_p for i < j."""
    i, j = _pairs(self)
    return _norm(self.index_select(0, i) - self.index_select(0, j), p)


@decomposition("aten._pdist_backward")
def pdist_backward(grad: Tensor, self: Tensor, p: float, pdist: Tensor) -> Tensor:
    """The two points of each pair get opposite gradients."""
    i, j = _pairs(self)
    gradient = _distance_backward(grad, self.index_select(0, i) - self.index_select(0, j), p, pdist)
    return add_rows(self.shape[0], i, gradient) - add_rows(self.shape[0], j, gradient)


@decomposition("aten._cdist_forward")
def cdist_forward(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> Tensor:
    """|x1_i - x2_j|_p; by a matrix product where eager uses one.

    With p = inf, the CPU kernel passes over NaN coordinates.
    """
    if uses_products(x1, x2, p, compute_mode):
        squares = (x1 * x1).sum(-1)[..., None] + (x2 * x2).sum(-1)[..., None, :]
        return (squares - 2 * (x1 @ x2.mT)).clamp(min=0).sqrt()
    difference = x1[..., None, :] - x2[..., None, :, :]
    if p == math.inf and on_cpu(x1):
        difference = torch.where(difference.isnan(), 0, difference)
    return _norm(difference, p)


@decomposition("aten._cdist_backward")
def cdist_backward(grad: Tensor, x1: Tensor, x2: Tensor, p: float, cdist: Tensor) -> Tensor:
    """The gradient of each point of x1, summed over x2, in the broadcast batch shape."""
    if guard_or_false(grad.numel() * x1.shape[-1] == 0):
        return torch.zeros_like(x1)
    return _distance_backward(grad, x1[..., None, :] - x2[..., None, :, :], p, cdist).sum(-2)
