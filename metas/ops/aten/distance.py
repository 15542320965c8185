"""Pairwise distances."""

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.registry import meta

_UNCHECKED = "accepts ranks and dtypes that the kernel refuses"


@meta("aten._pdist_forward", replaces=_UNCHECKED)
def pdist_forward(self: Tensor, p: float = 2.0) -> Tensor:
    checks.rank("self", self, 2, error=IndexError if self.ndim < 2 else RuntimeError)
    require(self.is_contiguous(), "self must be contiguous")
    rows = self.shape[0]
    if not checks.guard_or_false((rows - 1) * self.numel() == 0):
        checks.kernel_dtype("self", self, checks.FULL_FLOATS)
    return self.new_empty(rows * (rows - 1) // 2)


@meta("aten._pdist_backward", replaces=_UNCHECKED)
def pdist_backward(grad: Tensor, self: Tensor, p: float, pdist: Tensor) -> Tensor:
    distances = pdist_forward(self, p)
    require(pdist.is_contiguous(), "pdist must be contiguous")
    checks.same_dtype(self=self, grad=grad, pdist=pdist)
    checks.shape("grad", grad, distances.shape)
    checks.shape("pdist", pdist, distances.shape)
    return self.new_empty(self.shape)


def uses_products(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> bool:
    """Whether eager finds the distances by a matrix product."""
    if p != 2 or compute_mode == 2:
        return False
    return (
        compute_mode == 1
        or checks.guard_or_false(x1.shape[-2] > 25)
        or checks.guard_or_false(x2.shape[-2] > 25)
    )


def _distances_shape(x1: Tensor, x2: Tensor, p: float) -> tuple[Size, ...]:
    for name, points in (("x1", x1), ("x2", x2)):
        require(points.ndim >= 2, "{} must be at least 2-D, got {}-D", name, points.ndim)
        checks.dtype(name, points, checks.FLOATS)
    checks.shape("x2", x2, (*x2.shape[:-1], x1.shape[-1]))
    checks.same_device(x1=x1, x2=x2)
    checks.same_dtype(x1=x1, x2=x2)
    require(p >= 0, "p must not be negative, got {}", p)
    return (*checks.broadcast(x1=x1.shape[:-2], x2=x2.shape[:-2]), x1.shape[-2], x2.shape[-2])


@meta("aten._cdist_forward", replaces=_UNCHECKED)
def cdist_forward(x1: Tensor, x2: Tensor, p: float, compute_mode: int | None) -> Tensor:
    checks.one_of("compute_mode", compute_mode, (None, 0, 1, 2))
    distances = x1.new_empty(_distances_shape(x1, x2, p))
    is_trivial = checks.guard_or_false(distances.numel() * x1.shape[-1] == 0)
    if x1.dtype in checks.HALVES and not is_trivial and not uses_products(x1, x2, p, compute_mode):
        checks.kernel_dtype("x1", x1, checks.FULL_FLOATS)
    return distances


@meta("aten._cdist_backward", replaces=_UNCHECKED)
def cdist_backward(grad: Tensor, x1: Tensor, x2: Tensor, p: float, cdist: Tensor) -> Tensor:
    sizes = _distances_shape(x1, x2, p)
    checks.shape("grad", grad, sizes)
    checks.shape("cdist", cdist, sizes)
    if checks.guard_or_false(grad.numel() * x1.shape[-1] == 0):
        return torch.empty_like(x1)
    checks.kernel_dtype("x1", x1, checks.FULL_FLOATS)
    checks.same_dtype(x1=x1, grad=grad, cdist=cdist)
    return x1.new_empty((*sizes[:-1], x1.shape[-1]))
