"""The `_foreach_*` ops whose metas torch gets wrong."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from metas import checks
from metas.checks import require
from metas.registry import meta


@meta("aten._foreach_addcdiv.Tensor", any_device=["scalars"], replaces="reads the scalars")
@meta("aten._foreach_addcmul.Tensor", any_device=["scalars"], replaces="reads the scalars")
def foreach_with_packed_scalars(self: Sequence[Tensor], *rest: Any) -> list[Tensor]:
    checks.shape("scalars", rest[-1], (len(self),))
    return [a * b * c for a, b, c in zip(self, *rest[:2], strict=True)]


@meta("aten._foreach_pow.ScalarAndTensor", replaces="wrong strides")
def foreach_power_of_a_number(self: float, exponent: Sequence[Tensor]) -> list[Tensor]:
    return [t.new_empty(t.shape, dtype=torch.result_type(self, t)) for t in exponent]


@meta("aten._foreach_max", replaces="cannot take symbolic sizes")
def foreach_max(self: Sequence[Tensor]) -> list[Tensor]:
    for tensor in self:
        require(tensor.numel() > 0, "self must hold no empty tensor")
    return [tensor.new_empty(()) for tensor in self]
