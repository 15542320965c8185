"""Reductions over consecutive segments."""

import math

import torch
from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any
from decomps.blocks.indexing import take, trailing
from decomps.blocks.segments import (
    checked_offsets,
    lengths_of,
    reduce_segments,
    require_offsets,
    segment_of_rows,
)
from decomps.core.registry import decomposition

# The scatter that computes each reduction, and its identity.
_SCATTERS = {
    "sum": ("sum", 0.0),
    "mean": ("sum", 0.0),
    "prod": ("prod", 1.0),
    "max": ("amax", -math.inf),
    "amax": ("amax", -math.inf),
    "min": ("amin", math.inf),
    "amin": ("amin", math.inf),
}


def _segments(
    data: Tensor, lengths: Tensor | None, offsets: Tensor | None, axis: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The offsets, each row's segment, and each segment's length. `offsets` wins over `lengths`."""
    rows = data.shape[axis]
    if offsets is None:
        assert lengths is not None
        offsets = checked_offsets("lengths", lengths, rows)
    else:
        require_offsets("offsets", offsets, rows)
    return offsets, segment_of_rows(offsets, rows), trailing(lengths_of(offsets), data.ndim)


@decomposition("aten.segment_reduce")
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
    """Reduce each segment. `initial` joins a mean's sum but not its count; an empty mean is NaN."""
    if offsets is None and lengths is not None and not unsafe:
        raise_if_any(lengths.sum(-1) != data.shape[axis], "lengths must add up to the size of data")
    offsets, segment, sizes = _segments(data, lengths, offsets, axis)
    scatter, identity = _SCATTERS[reduce]
    start = identity if initial is None else initial
    result = reduce_segments(sizes.shape[axis], offsets, segment, data, scatter, start)
    if reduce == "mean":
        return result / (sizes if initial is None else sizes.clamp(min=1))
    return result


@decomposition("aten._segment_reduce_backward")
def segment_reduce_backward(
    grad: Tensor,
    output: Tensor,
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    initial: float | None = None,
) -> Tensor:
    """Tied extremes share the gradient, whatever its sign; a factor gets the others' product."""
    offsets, segment, sizes = _segments(data, lengths, offsets, axis)
    segments = grad.shape[axis]

    def spread(per_segment: Tensor) -> Tensor:
        return take(per_segment, axis, segment)

    def over_segment(values: Tensor, how: str = "sum", start: float = 0) -> Tensor:
        return spread(reduce_segments(segments, offsets, segment, values, how, start))

    if reduce in ("sum", "mean"):
        return spread(grad / sizes if reduce == "mean" else grad)
    if reduce != "prod":
        wins = data.isnan() | (data == spread(output))
        return torch.where(wins, spread(grad) / over_segment(wins.long()).clamp(min=1), 0)

    # Zeros and NaNs cannot be divided out of the product.
    is_zero, is_nan = data == 0, data.isnan()
    is_singular = is_zero | is_nan
    start = 1 if initial is None else initial
    others = over_segment(torch.where(is_singular, 1, data), "prod", start)
    others = torch.where(over_segment(is_zero.long()) > is_zero, others * 0, others)
    others = torch.where(over_segment(is_nan.long()) > is_nan, math.nan, others)
    return torch.where(is_singular, spread(grad) * others, spread(grad * output) / data)
