"""What the lowerings share."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor import ir
from torch._inductor.lowering import lowerings, register_lowering
from torch._ops import OpOverload

from decomps.inductor.codegen import patches
from metas.checks import Size

_library = torch.library.Library("decomps", "FRAGMENT")


def define(schema: str, shape: Callable[..., Sequence[Size]]) -> OpOverload:
    """Define an op whose result is contiguous, with the dtype and device of its first argument."""
    name = _library.define(schema)
    _library.impl(name, lambda *args: args[0].new_empty(shape(*args)), "Meta")
    return getattr(torch.ops.decomps, name).default


realized = define(
    "realized(Tensor self, Tensor? after=None) -> Tensor", lambda self, *_: self.shape
)


"""A contiguous copy that is computed once and stored, and not inlined into each loop that reads it.

Pass a gradient as `after` to keep the partitioner from making the copy in the forward pass.
"""


@register_lowering(realized, type_promotion_kind=None)
def lower_realized(tensor: Any, after: Any = None) -> Any:
    copy = lowerings[torch.ops.aten.clone.default](tensor)
    copy.realize()
    return ir.ExternKernel.require_contiguous(copy)


def sum_of_terms(like: Any, term: Callable[..., Any], ranges: Sequence[Any], count: Any) -> Any:
    """A stored tensor of `ranges`, each element the sum of `term(at, [k])` over k below `count`."""
    dtype = like.get_dtype()
    with patches.no_unrolled_reductions():
        total = ir.Reduction.create(like.get_device(), dtype, dtype, term, ranges, [count], "sum")
    total.realize()
    return total
