"""Norms and other reductions."""

import math
from collections.abc import Sequence
from types import SimpleNamespace

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.compat import versions
from metas.registry import meta, validates


def reduced_dims(self: Tensor, dim: Sequence[int] | None) -> list[int]:
    dims = [checks.dimension("dim", d, self.ndim) for d in dim or range(self.ndim)]
    require(len(set(dims)) == len(dims), "dim {} names a dimension twice", dim)
    return dims if self.ndim else []


def reduced_shape(self: Tensor, dims: Sequence[int], keepdim: bool) -> list[Size]:
    sizes = [None if d in dims else size for d, size in enumerate(self.shape)]
    return [1 if size is None else size for size in sizes if keepdim or size is not None]


@meta("aten.linalg_vector_norm", replaces="refuses an infinite order on an empty batch")
def vector_norm(
    self: Tensor,
    ord: float = 2,
    dim: Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    checks.kernel_dtype("self", self, checks.INEXACT)
    require(not isinstance(ord, complex), "ord must be real, got {}", ord)
    if dtype is not None:
        is_wider = torch.promote_types(self.dtype, dtype) == dtype
        text = "dtype {} must be of the kind of self ({}), and no narrower"
        require(is_wider and dtype.is_complex == self.is_complex(), text, dtype, self.dtype)
    dims = reduced_dims(self, dim)
    if ord < 0 or ord == math.inf:
        for d in dims:
            require(self.shape[d] != 0, "ord {} has no value on the empty dim {}", ord, d)
    return self.new_empty(reduced_shape(self, dims, keepdim), dtype=(dtype or self.dtype).to_real())


@meta("aten._aminmax")
def aminmax(self: Tensor, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    sizes = reduced_shape(self, reduced_dims(self, None if dim is None else [dim]), keepdim)
    return self.new_empty(sizes), self.new_empty(sizes)


@meta("aten.logsumexp.default", replaces="cannot take a size that depends on data")
def logsumexp(self: Tensor, dim: Sequence[int], keepdim: bool = False) -> Tensor:
    require(len(dim) > 0 or self.ndim == 0, "dim must name a dimension")
    sizes = reduced_shape(self, reduced_dims(self, dim), keepdim)
    return self.new_empty(sizes, dtype=torch.result_type(self, 1.0))


if versions.MEAN_OF_INTEGERS_RAISES is not RuntimeError:  # which torch's meta raises

    @validates("aten.mean.default", "aten.mean.dim")
    def check_mean_is_inexact(call: SimpleNamespace) -> None:
        dtype, error = call.dtype or call.self.dtype, versions.MEAN_OF_INTEGERS_RAISES
        is_inexact = dtype.is_floating_point or dtype.is_complex
        require(is_inexact, "the dtype must be floating or complex, got {}", dtype, error=error)
