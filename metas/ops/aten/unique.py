"""The `unique` family."""

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, guard_or_false, require
from metas.outputs import empty_in_order, on_cpu, opt_in_unbacked_size
from metas.registry import meta

Triple = tuple[Tensor, Tensor, Tensor]


def _distinct(among: Size) -> Size:
    if guard_or_false(among == 0):
        return 0
    size = opt_in_unbacked_size()
    require(
        isinstance(size, int) or size <= among, "there are no more distinct elements than elements"
    )
    return size


def unique_elements(self: Tensor, inverse: bool, counts: bool) -> Triple:
    size = _distinct(self.numel())
    shapes = (self.shape if inverse else (0,), (size if counts else 0,))
    indices, lengths = (self.new_empty(shape, dtype=torch.int64) for shape in shapes)
    return self.new_empty(size), indices, lengths


def _unique_slices(self: Tensor, dim: int, inverse: bool, counts: bool) -> Triple:
    require(self.ndim > 0, "self must not be 0-D", error=IndexError)
    dim = checks.dimension("dim", dim, self.ndim)
    size = _distinct(self.shape[dim])
    order = [dim, *(d for d in range(self.ndim) if d != dim)]
    values = empty_in_order(self, (*self.shape[:dim], size, *self.shape[dim + 1 :]), order)
    sizes = (
        self.shape[dim] if inverse or on_cpu(self) else 0,
        size if counts or on_cpu(self) else 0,
    )
    indices, lengths = (self.new_empty(n, dtype=torch.int64) for n in sizes)
    return values, indices, lengths


@meta("aten.unique_dim", replaces="wrong strides")
def unique_dim(
    self: Tensor,
    dim: int,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Triple:
    return _unique_slices(self, dim, return_inverse, return_counts)


@meta("aten.unique_dim_consecutive")
def unique_dim_consecutive(
    self: Tensor, dim: int, return_inverse: bool = False, return_counts: bool = False
) -> Triple:
    return _unique_slices(self, dim, return_inverse, return_counts)


@meta("aten.unique_consecutive", replaces="wrong shape for a negative dim")
def unique_consecutive(
    self: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Triple:
    if dim is None or (dim == 0 and self.ndim == 1):
        return unique_elements(self, return_inverse, return_counts)
    return _unique_slices(self, dim, return_inverse, return_counts)
