"""The `_foreach_*` ops that optimizers use: the plain op, for each tensor of the lists."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.core.registry import decomposition
from metas.checks import INEXACT, current_op, kernel_dtype, require

aten = torch.ops.aten


def _maximum(self: Tensor, other: Tensor | float) -> Tensor:
    return self.maximum(other) if isinstance(other, Tensor) else self.clamp(min=other)


def _minimum(self: Tensor, other: Tensor | float) -> Tensor:
    return self.minimum(other) if isinstance(other, Tensor) else self.clamp(max=other)


def _add_scaled(
    combine: Callable[..., Tensor], self: Tensor, a: Tensor, b: Tensor, value: Any = 1
) -> Tensor:
    if isinstance(value, Tensor):
        return combine(self, a * value, b)
    return combine(self, a, b, value=value)


def _norm(self: Tensor, ord: float = 2, dtype: torch.dtype | None = None) -> Tensor:
    return torch.linalg.vector_norm(self, ord, dtype=dtype)


def _power_sum(self: Tensor, ord: float = 2, dtype: torch.dtype | None = None) -> Tensor:
    kernel_dtype("self", self, INEXACT)
    return self.to(dtype or self.dtype).abs().pow(ord).sum()


@decomposition("aten._foreach_abs", "aten._foreach_acos", "aten._foreach_add", use_meta=False)
@decomposition("aten._foreach_asin", "aten._foreach_atan", "aten._foreach_ceil", use_meta=False)
@decomposition("aten._foreach_clone", "aten._foreach_cos", "aten._foreach_cosh", use_meta=False)
@decomposition("aten._foreach_div", "aten._foreach_erf", "aten._foreach_erfc", use_meta=False)
@decomposition("aten._foreach_exp", "aten._foreach_expm1", "aten._foreach_floor", use_meta=False)
@decomposition("aten._foreach_frac", "aten._foreach_lerp", "aten._foreach_lgamma", use_meta=False)
@decomposition("aten._foreach_log", "aten._foreach_log10", "aten._foreach_log1p", use_meta=False)
@decomposition("aten._foreach_log2", "aten._foreach_max", "aten._foreach_mm", use_meta=False)
@decomposition("aten._foreach_mul", "aten._foreach_neg", "aten._foreach_pow", use_meta=False)
@decomposition("aten._foreach_reciprocal", "aten._foreach_round", use_meta=False)
@decomposition("aten._foreach_rsqrt", "aten._foreach_sigmoid", "aten._foreach_sign", use_meta=False)
@decomposition("aten._foreach_sin", "aten._foreach_sinh", "aten._foreach_sqrt", use_meta=False)
@decomposition("aten._foreach_sub", "aten._foreach_tan", "aten._foreach_tanh", use_meta=False)
@decomposition("aten._foreach_trunc", use_meta=False)
@decomposition("aten._foreach_clamp_max", use_meta=False, fixed={"plain": _minimum})
@decomposition("aten._foreach_minimum", use_meta=False, fixed={"plain": _minimum})
@decomposition("aten._foreach_clamp_min", use_meta=False, fixed={"plain": _maximum})
@decomposition("aten._foreach_maximum", use_meta=False, fixed={"plain": _maximum})
@decomposition("aten._foreach_copy", use_meta=False, fixed={"plain": aten.copy.default})
@decomposition("aten._foreach_norm", use_meta=False, fixed={"plain": _norm})
@decomposition("aten._foreach_powsum", use_meta=False, fixed={"plain": _power_sum})
@decomposition("aten._foreach_zero", use_meta=False, fixed={"plain": torch.zeros_like})
def for_each(*args: Any, plain: Any = None, **kwargs: Any) -> list[Tensor]:
    """The plain op on the i-th element of every list. By default, `torch.<name>`."""
    plain = plain or getattr(torch, current_op()._opname.removeprefix("_foreach_"))
    lists = [arg for arg in args if isinstance(arg, Sequence)]
    count = len(lists[0])
    require(count > 0, "the lists must not be empty")
    require(all(len(each) == count for each in lists), "the lists must have the same length")
    scalars = [arg for arg in args if isinstance(arg, Tensor)]
    require(all(t.ndim == 0 for t in scalars), "a tensor beside the lists must be 0-D")
    rows = ([arg[i] if isinstance(arg, Sequence) else arg for arg in args] for i in range(count))
    return [plain(*row, **kwargs) for row in rows]


@decomposition("aten._foreach_addcdiv", use_meta=False, fixed={"combine": torch.addcdiv})
@decomposition("aten._foreach_addcmul", use_meta=False, fixed={"combine": torch.addcmul})
def add_scaled(*args: Any, combine: Callable[..., Tensor], **value: Any) -> list[Tensor]:
    """As `for_each`, but one tensor may hold the scalars of all elements."""
    if isinstance(args[-1], Tensor):
        require(args[-1].shape == (len(args[0]),), "scalars must hold one value for each tensor")
        args = (*args[:-1], args[-1].unbind())
    return for_each(*args, plain=functools.partial(_add_scaled, combine), **value)
