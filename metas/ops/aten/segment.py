"""Reductions over consecutive segments."""

from typing import Any

from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.registry import meta

REDUCTIONS = ("sum", "mean", "prod", "max", "amax", "min", "amin")


def _reduced_shape(
    data: Tensor, reduce: str, lengths: Tensor | None, offsets: Tensor | None, axis: int
) -> tuple[Size, ...]:
    axis = checks.dimension("axis", axis, data.ndim)
    checks.one_of("reduce", reduce, REDUCTIONS)
    name, bounds = ("lengths", lengths) if offsets is None else ("offsets", offsets)
    require(bounds is not None, "either lengths or offsets must be given")
    assert bounds is not None
    require(data.ndim > 0, "data must not be 0-D")
    checks.rank(name, bounds, axis + 1)
    checks.shape(name, bounds, (*data.shape[:axis], bounds.shape[-1]))
    checks.same_device(data=data, **{name: bounds})
    checks.kernel_dtype(name, bounds, checks.INDICES)
    checks.kernel_dtype("data", data)
    segments = bounds.shape[-1] - int(offsets is not None)
    require(segments >= 0, "offsets must not be empty")
    return (*data.shape[:axis], segments, *data.shape[axis + 1 :])


@meta("aten.segment_reduce", replaces="prefers lengths to offsets, and checks nothing")
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    require(indices is None, "indices are not supported; give lengths or offsets")
    sizes = _reduced_shape(data, reduce, lengths, offsets, axis)
    if offsets is None and lengths is not None and not unsafe:
        require(lengths.numel() > 0, "lengths must not be empty")
    return data.new_empty(sizes)


@meta("aten._segment_reduce_backward", replaces="checks nothing")
def segment_reduce_backward(
    grad: Tensor, output: Tensor, data: Tensor, reduce: str, *, axis: int = 0, **options: Any
) -> Tensor:
    sizes = _reduced_shape(data, reduce, options.get("lengths"), options.get("offsets"), axis)
    checks.shape("grad", grad, sizes)
    checks.shape("output", output, sizes)
    checks.same_dtype(data=data, grad=grad, output=output)
    return data.new_empty(data.shape)
