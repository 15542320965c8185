"""Padding, its gradients, and the folding of windows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.delegating import TAKES_INTEGERS, UNCHECKED, call_torch_decomposition
from decomps.blocks.indexing import arange, reduce_into
from decomps.core.registry import decomposition
from metas import checks
from metas.checks import INEXACT, Size, guard_or_false


@decomposition("aten.constant_pad_nd", upcast=False)
def constant_pad(self: Tensor, pad: Sequence[Size], value: float = 0) -> Tensor:
    """Slices for negative padding, and concatenation for the rest."""
    for back, ends in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        start, stop = (torch.sym_max(-n, 0) for n in ends)
        self = self.narrow(-back, start, self.shape[-back] - start - stop)
        parts = [self]
        for place, n in zip((0, 2), ends, strict=True):
            if not guard_or_false(n <= 0):
                shape: list[Size] = list(self.shape)
                shape[-back] = torch.sym_max(n, 0)
                parts.insert(place, self.new_full(shape, value))
        self = torch.cat(parts, -back) if len(parts) > 1 else self
    return self


@decomposition("aten.replication_pad1d_backward", "aten.replication_pad2d_backward")
@decomposition("aten.replication_pad3d_backward")
def replication_pad_backward(grad_output: Tensor, self: Tensor, padding: Sequence[Size]) -> Tensor:
    """Each border also gets the gradient of its copies. Negative padding crops."""
    for back, before in enumerate(padding[::2], 1):
        dim = self.ndim - back
        source = (arange(grad_output.shape[dim], self) - before).clamp(0, self.shape[dim] - 1)
        grad_output = reduce_into(self.shape[dim], dim, source[(None,) * dim], grad_output)
    return grad_output


@decomposition("aten.reflection_pad1d_backward", dtypes=INEXACT, upcast=False, replaces=UNCHECKED)
@decomposition("aten.reflection_pad2d_backward", dtypes=INEXACT, upcast=False, replaces=UNCHECKED)
@decomposition("aten.reflection_pad3d_backward", dtypes=INEXACT, upcast=False, replaces=UNCHECKED)
def reflection_pad_backward(grad_output: Tensor, self: Tensor, padding: Sequence[Size]) -> Tensor:
    """Each place also gets the gradient of its mirror images."""
    sizes = list(self.shape)
    for back in range(1, len(padding) // 2 + 1):
        sizes[-back] += padding[2 * back - 2] + padding[2 * back - 1]
    checks.shape("grad_output", grad_output, sizes)
    checks.same_dtype(self=self, grad_output=grad_output)
    return call_torch_decomposition(grad_output, self, padding)


@decomposition(
    "aten.im2col",
    "aten.col2im",
    dtypes=(*INEXACT, torch.bool),
    upcast=False,
    replaces=TAKES_INTEGERS,
)
def folding(*args: Any, **kwargs: Any) -> Any:
    """Torch's entry, for the dtypes that the kernel takes."""
    return call_torch_decomposition(*args, **kwargs)
