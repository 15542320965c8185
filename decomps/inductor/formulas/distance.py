"""Gradients of Euclidean distances, from differences: a matrix product cancels for close points."""

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, floor_div
from decomps.core.diagnostics import Declined
from decomps.inductor.codegen.lowerings.common import realized
from decomps.inductor.formulas.indexing import take_rows
from metas.checks import guard_or_false


def _weighted_differences(weights: Tensor, x1: Tensor, x2: Tensor) -> Tensor:
    """sum_j weights_ij (x1_i - x2_j)."""
    return (weights[..., None] * (x1[..., None, :] - x2[..., None, :, :])).sum(-2)


def _require_euclidean(p: float, grad: Tensor, points: Tensor) -> None:
    if p != 2 or guard_or_false(grad.numel() * points.shape[-1] == 0):
        raise Declined("only the Euclidean distance has a form for Inductor")


def pdist_backward(grad: Tensor, self: Tensor, p: float, pdist: Tensor) -> Tensor:
    """Each point sums its own terms with all other points, so nothing is scattered."""
    _require_euclidean(p, grad, self)
    n, row = self.shape[0], arange(self.shape[0], self)
    before_row = realized(row * (n - 1) - floor_div(row * (row + 1), 2) - 1)
    i, j = row[:, None], row
    pair = torch.where(i == j, -1, torch.where(i < j, before_row[:, None] + j, before_row + i))
    weights = take_rows(realized(torch.where(pdist == 0, 0, grad / pdist)), pair)
    return _weighted_differences(realized(weights), self, self)


def cdist_backward(grad: Tensor, x1: Tensor, x2: Tensor, p: float, cdist: Tensor) -> Tensor:
    """The portable formula, with one division for each pair and not for each coordinate."""
    _require_euclidean(p, grad, x1)
    return _weighted_differences(realized(torch.where(cdist == 0, 0, grad / cdist)), x1, x2)
