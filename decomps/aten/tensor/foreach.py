"""The `_foreach_*` ops that optimizers use: the plain op, for each tensor of the lists."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.core.registry import decomposition
from metas.checks import require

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
    return self.to(dtype or self.dtype).abs().pow(ord).sum()


@decomposition("aten._foreach_abs", use_meta=False, fixed={"plain": torch.abs})
@decomposition("aten._foreach_acos", use_meta=False, fixed={"plain": torch.acos})
@decomposition("aten._foreach_add", use_meta=False, fixed={"plain": torch.add})
@decomposition("aten._foreach_asin", use_meta=False, fixed={"plain": torch.asin})
@decomposition("aten._foreach_atan", use_meta=False, fixed={"plain": torch.atan})
@decomposition("aten._foreach_ceil", use_meta=False, fixed={"plain": torch.ceil})
@decomposition("aten._foreach_clone", use_meta=False, fixed={"plain": torch.clone})
@decomposition("aten._foreach_cos", use_meta=False, fixed={"plain": torch.cos})
@decomposition("aten._foreach_cosh", use_meta=False, fixed={"plain": torch.cosh})
@decomposition("aten._foreach_div", use_meta=False, fixed={"plain": torch.div})
@decomposition("aten._foreach_erf", use_meta=False, fixed={"plain": torch.erf})
@decomposition("aten._foreach_erfc", use_meta=False, fixed={"plain": torch.erfc})
@decomposition("aten._foreach_exp", use_meta=False, fixed={"plain": torch.exp})
@decomposition("aten._foreach_expm1", use_meta=False, fixed={"plain": torch.expm1})
@decomposition("aten._foreach_floor", use_meta=False, fixed={"plain": torch.floor})
@decomposition("aten._foreach_frac", use_meta=False, fixed={"plain": torch.frac})
@decomposition("aten._foreach_lerp", use_meta=False, fixed={"plain": torch.lerp})
@decomposition("aten._foreach_lgamma", use_meta=False, fixed={"plain": torch.lgamma})
@decomposition("aten._foreach_log", use_meta=False, fixed={"plain": torch.log})
@decomposition("aten._foreach_log10", use_meta=False, fixed={"plain": torch.log10})
@decomposition("aten._foreach_log1p", use_meta=False, fixed={"plain": torch.log1p})
@decomposition("aten._foreach_log2", use_meta=False, fixed={"plain": torch.log2})
@decomposition("aten._foreach_max", use_meta=False, fixed={"plain": torch.max})
@decomposition("aten._foreach_mm", use_meta=False, fixed={"plain": torch.mm})
@decomposition("aten._foreach_mul", use_meta=False, fixed={"plain": torch.mul})
@decomposition("aten._foreach_neg", use_meta=False, fixed={"plain": torch.neg})
@decomposition("aten._foreach_pow", use_meta=False, fixed={"plain": torch.pow})
@decomposition("aten._foreach_reciprocal", use_meta=False, fixed={"plain": torch.reciprocal})
@decomposition("aten._foreach_round", use_meta=False, fixed={"plain": torch.round})
@decomposition("aten._foreach_rsqrt", use_meta=False, fixed={"plain": torch.rsqrt})
@decomposition("aten._foreach_sigmoid", use_meta=False, fixed={"plain": torch.sigmoid})
@decomposition("aten._foreach_sign", use_meta=False, fixed={"plain": torch.sign})
@decomposition("aten._foreach_sin", use_meta=False, fixed={"plain": torch.sin})
@decomposition("aten._foreach_sinh", use_meta=False, fixed={"plain": torch.sinh})
@decomposition("aten._foreach_sqrt", use_meta=False, fixed={"plain": torch.sqrt})
@decomposition("aten._foreach_sub", use_meta=False, fixed={"plain": torch.sub})
@decomposition("aten._foreach_tan", use_meta=False, fixed={"plain": torch.tan})
@decomposition("aten._foreach_tanh", use_meta=False, fixed={"plain": torch.tanh})
@decomposition("aten._foreach_trunc", use_meta=False, fixed={"plain": torch.trunc})
@decomposition("aten._foreach_clamp_max", use_meta=False, fixed={"plain": _minimum})
@decomposition("aten._foreach_minimum", use_meta=False, fixed={"plain": _minimum})
@decomposition("aten._foreach_clamp_min", use_meta=False, fixed={"plain": _maximum})
@decomposition("aten._foreach_maximum", use_meta=False, fixed={"plain": _maximum})
@decomposition("aten._foreach_copy", use_meta=False, fixed={"plain": aten.copy.default})
@decomposition("aten._foreach_norm", use_meta=False, fixed={"plain": _norm})
@decomposition("aten._foreach_powsum", use_meta=False, fixed={"plain": _power_sum})
@decomposition("aten._foreach_zero", use_meta=False, fixed={"plain": torch.zeros_like})
def for_each(*args: Any, plain: Callable[..., Tensor], **kwargs: Any) -> list[Tensor]:
    """The plain op on the i-th element of every list."""
    lists = [arg for arg in args if isinstance(arg, Sequence)]
    count = len(lists[0])
    require(count > 0, "the lists must not be empty")
    require(all(len(each) == count for each in lists), "the lists must have the same length")
    rows = ([arg[i] if isinstance(arg, Sequence) else arg for arg in args] for i in range(count))
    return [plain(*row, **kwargs) for row in rows]


@decomposition("aten._foreach_addcdiv", use_meta=False, fixed={"combine": torch.addcdiv})
@decomposition("aten._foreach_addcmul", use_meta=False, fixed={"combine": torch.addcmul})
def add_scaled(*args: Any, combine: Callable[..., Tensor]) -> list[Tensor]:
    """As the others, but one tensor may hold the scalars of all elements."""
    if isinstance(args[-1], Tensor):
        require(args[-1].shape == (len(args[0]),), "scalars must hold one value for each tensor")
        args = (*args[:-1], args[-1].unbind())
    return for_each(*args, plain=functools.partial(_add_scaled, combine))
