"""The `_foreach_*` ops that optimizers use: the plain op, for each tensor of the lists."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.registry import rewrite
from metas import _torch
from metas._names import functional_overloads
from metas.checks import require

aten = torch.ops.aten


def _extreme(pick: Callable[..., Tensor], self: Tensor, other: Tensor | float) -> Tensor:
    if isinstance(other, Tensor):
        return pick(self, other)
    return self.clamp(min=other) if pick is torch.maximum else self.clamp(max=other)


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


# Where `torch.<name>` is missing, or takes other arguments.
_PLAIN: dict[str, Callable[..., Tensor]] = {
    "addcdiv": functools.partial(_add_scaled, torch.addcdiv),
    "addcmul": functools.partial(_add_scaled, torch.addcmul),
    "clamp_max": functools.partial(_extreme, torch.minimum),
    "clamp_min": functools.partial(_extreme, torch.maximum),
    "copy": aten.copy.default,
    "maximum": functools.partial(_extreme, torch.maximum),
    "minimum": functools.partial(_extreme, torch.minimum),
    "norm": _norm,
    "powsum": _power_sum,
    "zero": torch.zeros_like,
}


def for_each(plain: Callable[..., Tensor], packed: bool, *args: Any, **kwargs: Any) -> list[Tensor]:
    """The plain op on the i-th element of every list."""
    lists = [arg for arg in args if isinstance(arg, Sequence)]
    count = len(lists[0])
    require(count > 0, "the lists must not be empty")
    require(all(len(each) == count for each in lists), "the lists must have the same length")
    if packed:  # one tensor holds a scalar for each element
        require(args[-1].shape == (count,), "scalars must hold one value for each tensor")
        args = (*args[:-1], args[-1].unbind())
    rows = ([arg[i] if isinstance(arg, Sequence) else arg for arg in args] for i in range(count))
    return [plain(*row, **kwargs) for row in rows]


for _packet in sorted(
    {n.partition(".")[0] for n in _torch.op_names() if n.startswith("aten::_foreach_")}
):
    _name = _packet.removeprefix("aten::_foreach_")
    _plain = _PLAIN.get(_name, getattr(torch, _name, None))
    if _name.endswith("_") or _plain is None:
        continue
    for _op in functional_overloads(_packet):
        _is_packed = _name.startswith("addc") and _op._overloadname == "Tensor"
        rewrite(str(_op))(functools.partial(for_each, _plain, _is_packed))
