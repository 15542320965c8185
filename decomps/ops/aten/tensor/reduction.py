"""Norms and other reductions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.extremes import never_empty, safe_amax
from decomps.blocks.indexing import along, arange, scalar
from decomps.blocks.matrices import real_part
from decomps.blocks.precision import as_float, for_accumulation
from decomps.core.registry import decomposition
from metas import checks
from metas.checks import HALVES, INEXACT, NON_COMPLEX, REALS, Size, opmath_dtype, require
from metas.ops.aten.reduction import reduced_dims


@decomposition("aten.linalg_vector_norm")
def vector_norm(
    self: Tensor,
    ord: float = 2,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """(sum |x|^p)^(1/p), with its limits for infinite p, and the count of nonzeros for p = 0."""
    size = (self.to(torch.promote_types(self.dtype, dtype)) if dtype else self).abs()
    dims = list(dim or range(self.ndim))
    if ord == 0:
        return (size != 0).sum(dims, keepdim)
    if math.isinf(ord):
        return size.amax(dims, keepdim) if ord > 0 else size.amin(dims, keepdim)
    if (
        ord == 1
        or self.ndim == 0
        or all(isinstance(n := self.shape[d], int) and n == 1 for d in dims)
    ):
        return size.sum(dims, keepdim)
    if ord == 2:
        return (size * size).sum(dims, keepdim).sqrt()
    return size.pow(ord).sum(dims, keepdim).pow(1 / ord)


@decomposition("aten.dist")
def dist(self: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """|self - other|_p."""
    return vector_norm(self - other, p)


@decomposition("aten.logsumexp.default", replaces="cannot take a size that depends on data")
def logsumexp(self: Tensor, dim: Sequence[int], keepdim: bool = False) -> Tensor:
    """max + log sum exp(x - max). An empty sum gives -inf."""
    values, dims = as_float(self), reduced_dims(self, dim)
    peak = real_part(values)
    for d in dims:
        peak = safe_amax(peak, d)
    peak = torch.where(peak.isinf(), 0, peak)
    result = (values - peak).exp().sum(dims, True).log() + peak
    return result if keepdim else result.squeeze(dims)


def _count(self: Tensor, dims: Sequence[int]) -> Size:
    return math.prod(self.shape[d] for d in dims)


@decomposition("aten.mean.default", "aten.mean.dim", upcast=False)
def mean(
    self: Tensor,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """The sum over the count."""
    dims = reduced_dims(self, dim)
    values = self.to(opmath_dtype(dtype or self.dtype))
    return values.sum(dims, keepdim) / _count(self, dims)


@decomposition("aten.var_mean.correction", dtypes=INEXACT)
def var_mean(
    self: Tensor,
    dim: Sequence[int] | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> tuple[Tensor, Tensor]:
    """sum |x - mean|^2 / max(n - correction, 0), in two passes, and the mean."""
    dims = reduced_dims(self, dim)
    n = _count(self, dims)
    centre = self.sum(dims, True) / n
    deviation = (self - centre).abs()
    freedom = (scalar(n, deviation) - (1 if correction is None else correction)).clamp(min=0)
    variance = (deviation * deviation).sum(dims, keepdim) / freedom
    return variance, centre.view(variance.shape)


@decomposition("aten.var.correction", dtypes=INEXACT)
def var(
    self: Tensor,
    dim: Sequence[int] | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
) -> Tensor:
    """sum |x - mean|^2 / max(n - correction, 0)."""
    return var_mean(self, dim, correction=correction, keepdim=keepdim)[0]


@decomposition("aten.any.default", "aten.any.dim", "aten.any.dims", upcast=False)
def any_(self: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
    """Whether the count of nonzeros is positive. An empty list of dimensions reduces none."""
    dims = [dim] if isinstance(dim, int) else dim
    if dims is not None and not dims:
        return self != 0
    return (self != 0).sum(reduced_dims(self, dims), keepdim) > 0


@decomposition("aten.max.default", upcast=False, dtypes=NON_COMPLEX, fixed={"pick": torch.amax})
@decomposition("aten.min.default", upcast=False, dtypes=NON_COMPLEX, fixed={"pick": torch.amin})
def extreme(self: Tensor, *, pick: Callable[[Tensor], Tensor]) -> Tensor:
    """The extreme of all elements."""
    require(self.numel() > 0, "self must not be empty")
    return pick(self)


def _reversed(values: Tensor) -> Tensor:
    """In the opposite order. The smallest integer has no negative, but it has a complement."""
    return -values if values.is_floating_point() else ~values


@decomposition("aten.amin.default", upcast=False, dtypes=NON_COMPLEX)
def amin(self: Tensor, dim: Sequence[int] = (), keepdim: bool = False) -> Tensor:
    """-amax(-x)."""
    return _reversed(_reversed(self).amax(reduced_dims(self, dim), keepdim))


@decomposition("aten.max.dim", upcast=False, dtypes=NON_COMPLEX, fixed={"pick": torch.amax})
@decomposition("aten.min.dim", upcast=False, dtypes=NON_COMPLEX, fixed={"pick": torch.amin})
def extreme_and_index(
    self: Tensor, dim: int, keepdim: bool = False, *, pick: Callable[..., Tensor]
) -> tuple[Tensor, Tensor]:
    """The extreme, and the first place that holds it. A NaN wins."""
    if self.ndim == 0:
        return self, self.new_zeros((), dtype=torch.int64)
    if self.dtype in HALVES:  # a backend may round one use of a value, and not the other
        self = self.float()
    size, peak = self.shape[dim], pick(self, dim, True)
    holds = self == peak
    if self.is_floating_point():  # a backend's `amax` may pass over a NaN
        has_nan = self.isnan().any(dim, True)
        holds, peak = (
            torch.where(has_nan, self.isnan(), holds),
            torch.where(has_nan, math.nan, peak),
        )
    place = torch.where(holds, along(arange(size, self), dim, self.ndim), size).amin(dim, keepdim)
    return peak.view(place.shape), place


@decomposition("aten.argmax.default", upcast=False, dtypes=REALS, fixed={"pick": torch.max})
@decomposition("aten.argmin.default", upcast=False, dtypes=REALS, fixed={"pick": torch.min})
def index_of_extreme(
    self: Tensor, dim: int | None = None, keepdim: bool = False, *, pick: Callable[..., Any]
) -> Tensor:
    """The indices of `max` or `min`."""
    if dim is not None:
        return pick(self, dim, keepdim)[1]
    return pick(self.flatten(), 0)[1].view([1] * (self.ndim if keepdim else 0))


@decomposition("aten.prod.default", "aten.prod.dim_int", upcast=False)
def prod(
    self: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: torch.dtype | None = None
) -> Tensor:
    """The last of the running products."""
    values = for_accumulation(self, dtype)
    if dim is None or self.ndim == 0:
        values, dim, keepdim = values.flatten(), 0, False
    last = never_empty(values, dim, 1).cumprod(dim).select(dim, -1)
    return last.unsqueeze(dim) if keepdim else last


@decomposition("aten._is_any_true", use_meta=False)
def is_any_true(self: Tensor) -> Tensor:
    checks.dtype("self", self, (torch.bool,))
    return self.any()


@decomposition("aten._is_all_true", use_meta=False)
def is_all_true(self: Tensor) -> Tensor:
    checks.dtype("self", self, (torch.bool,))
    return self.logical_not().any().logical_not()
