"""Pooling and unpooling."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.blocks import windows
from decomps.blocks.data_dependent import require_in_range
from decomps.blocks.delegating import UNCHECKED, call_torch_decomposition
from decomps.blocks.indexing import arange, floor_div, reduce_into, scalar, trailing
from decomps.blocks.windows import Filter
from decomps.core.registry import decomposition
from metas.checks import FLOATS, FULL_FLOATS, HALVES, REALS, Size, per_axis


def _adaptive_means(like: Tensor, sizes: Sequence[Size], outputs: Sequence[Size]) -> list[Filter]:
    filters = []
    for size, count in zip(sizes, outputs, strict=True):
        starts, ends, width = windows.adaptive_bounds(size, count, like)
        share = (ends - starts).to(like.dtype).reciprocal()[:, None]
        filters.append(Filter(windows.spans(starts, ends, width, size), share))
    return filters


@decomposition("aten._adaptive_avg_pool2d", dtypes=FLOATS, fixed={"axes": 2})
@decomposition("aten._adaptive_avg_pool3d", dtypes=FLOATS, fixed={"axes": 3})
def adaptive_avg_pool(self: Tensor, output_size: Sequence[Size], *, axes: int) -> Tensor:
    """The mean over [floor(i n / m), ceil((i + 1) n / m)) along each axis."""
    return windows.apply(
        self, _adaptive_means(self, self.shape[-axes:], per_axis(output_size, axes))
    )


@decomposition("aten._adaptive_avg_pool2d_backward", dtypes=FLOATS, fixed={"axes": 2})
@decomposition("aten._adaptive_avg_pool3d_backward", dtypes=FLOATS, fixed={"axes": 3})
def adaptive_avg_pool_backward(grad_output: Tensor, self: Tensor, *, axes: int) -> Tensor:
    """Each window's gradient, shared equally among its places."""
    filters = _adaptive_means(self, self.shape[-axes:], grad_output.shape[-axes:])
    return windows.apply_transposed(grad_output, filters, self.shape[-axes:])


@decomposition("aten.adaptive_max_pool2d", dtypes=FLOATS, fixed={"axes": 2})
@decomposition("aten.adaptive_max_pool3d", dtypes=FLOATS, fixed={"axes": 3})
def adaptive_max_pool(
    self: Tensor, output_size: Sequence[Size], *, axes: int
) -> tuple[Tensor, Tensor]:
    """The maximum over the windows of the adaptive mean. The first wins, but the last NaN."""
    indices = []
    for size, count in zip(self.shape[-axes:], per_axis(output_size, axes), strict=True):
        starts, ends, width = windows.adaptive_bounds(size, count, self)
        indices.append(torch.minimum(starts[:, None] + arange(width, self), ends[:, None] - 1))
    return windows.maxima(self, indices)


# Not upcast: the windows must be placed in the precision of the samples.
@decomposition("aten.fractional_max_pool2d", dtypes=FLOATS, upcast=False, fixed={"axes": 2})
@decomposition("aten.fractional_max_pool3d", dtypes=FLOATS, upcast=False, fixed={"axes": 3})
def fractional_max_pool(
    self: Tensor,
    kernel_size: Sequence[int],
    output_size: Sequence[int],
    random_samples: Tensor,
    *,
    axes: int,
) -> tuple[Tensor, Tensor]:
    """Window i starts at int((i + u) a) - int(u a), a = (n - k) / (m - 1); the last, at n - k."""
    is_batched = self.ndim == axes + 2
    samples = random_samples[: self.shape[0]] if is_batched else random_samples[0]
    indices = []
    for axis, size in enumerate(self.shape[-axes:]):
        kernel, count = per_axis(kernel_size, axes)[axis], per_axis(output_size, axes)[axis]
        u = samples[..., 1 - axis if axes == 2 else axis, None]  # the 2-D kernel has width first
        i, interval = arange(count, self), scalar(size - kernel, u) / max(count - 1, 1)
        starts = ((i + u) * interval).long() - (u * interval).long()
        starts = torch.where(i == count - 1, torch.full_like(starts, size - kernel), starts)
        indices.append(starts[..., None] + arange(kernel, self))
    return windows.maxima(self, indices)


@decomposition("aten.adaptive_max_pool2d_backward", dtypes=FLOATS, fixed={"axes": 2})
@decomposition("aten.adaptive_max_pool3d_backward", dtypes=FLOATS, fixed={"axes": 3})
@decomposition("aten.fractional_max_pool2d_backward", dtypes=FLOATS, fixed={"axes": 2})
@decomposition("aten.fractional_max_pool3d_backward", dtypes=FLOATS, fixed={"axes": 3})
@decomposition("aten.max_pool2d_with_indices_backward", dtypes=FLOATS, fixed={"axes": 2})
@decomposition("aten.max_pool3d_with_indices_backward", dtypes=FLOATS, fixed={"axes": 3})
def max_pool_backward(grad_output: Tensor, self: Tensor, *rest: Tensor, axes: int) -> Tensor:
    """Each maximum's gradient goes to the place that `indices`, the last argument, names."""
    places, indices = math.prod(self.shape[-axes:]), rest[-1].flatten(-axes)
    require_in_range("indices", indices, places)
    return reduce_into(places, -1, indices, grad_output.flatten(-axes)).reshape(self.shape)


def _pooling_windows(
    self: Tensor,
    counts: Sequence[Size],
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    count_include_pad: bool,
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each axis, the windows and their lengths, which count nothing beyond the padding."""
    axes = len(counts)
    options = (per_axis(values, axes) for values in (kernel_size, stride or kernel_size, padding))
    for size, count, kernel, step, pad in zip(self.shape[-axes:], counts, *options, strict=True):
        starts = arange(count, self) * step - pad
        ends = (starts + kernel).clamp(max=size + pad)
        counted = ends - starts if count_include_pad else ends.clamp(max=size) - starts.clamp(min=0)
        yield windows.spans(starts, ends, kernel, size), counted


def _mean_filters(self: Tensor, *options: Any) -> list[Filter]:
    """Each window over its length. The options are those of `_pooling_windows`, and a divisor."""
    filters = []
    for index, counted in _pooling_windows(self, *options[:-1]):
        share = (torch.ones_like(counted) if options[-1] else counted).to(self.dtype).reciprocal()
        filters.append(Filter(index, share[:, None]))
    return filters


def _pooled_sizes(self: Tensor, axes: int, ceil_mode: bool, *geometry: Sequence[int]) -> list[Size]:
    """From the kernel, stride, padding and dilation. No window starts in the padding at the end."""
    options = (per_axis(values or geometry[0], axes) for values in geometry)
    counts = []
    for size, kernel, step, pad, gap in zip(self.shape[-axes:], *options, strict=True):
        slack = size + 2 * pad - gap * (kernel - 1) - 1
        if ceil_mode:
            slack = slack + min(step - 1, gap * (kernel - 1) - pad)
        counts.append(slack // step + 1)
    return counts


@decomposition("aten.avg_pool2d.default", dtypes=(*FLOATS, torch.int64), fixed={"axes": 2})
@decomposition(
    "aten.avg_pool3d.default",
    dtypes=(*FULL_FLOATS, torch.int64),
    cuda_dtypes=HALVES,
    fixed={"axes": 3},
)
def avg_pool(
    self: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    axes: int,
) -> Tensor:
    """The sum over each window, over its divisor."""
    geometry = (kernel_size, stride, padding)
    counts = _pooled_sizes(self, axes, ceil_mode, *geometry, [1])
    if not self.is_floating_point():
        spans = list(_pooling_windows(self, counts, *geometry, count_include_pad))
        sums = windows.apply(self, [Filter(index, torch.ones_like(index)) for index, _ in spans])
        areas = math.prod(trailing(counted, axes - i) for i, (_, counted) in enumerate(spans))
        return sums.div(divisor_override or areas, rounding_mode="trunc")
    filters = _mean_filters(self, counts, *geometry, count_include_pad, divisor_override)
    pooled = windows.apply(self, filters)
    return pooled / divisor_override if divisor_override else pooled


@decomposition("aten.avg_pool2d_backward", dtypes=FLOATS, fixed={"axes": 2})
@decomposition("aten.avg_pool3d_backward", dtypes=FLOATS, fixed={"axes": 3})
def avg_pool_backward(
    grad_output: Tensor,
    self: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
    *,
    axes: int,
) -> Tensor:
    """Each window's gradient over its divisor."""
    options = (kernel_size, stride, padding, count_include_pad, divisor_override)
    filters = _mean_filters(self, grad_output.shape[-axes:], *options)
    grad = grad_output / divisor_override if divisor_override else grad_output
    return windows.apply_transposed(grad, filters, self.shape[-axes:])


@decomposition(
    "aten.max_pool2d_with_indices.default", dtypes=REALS, upcast=False, fixed={"axes": 2}
)
@decomposition(
    "aten.max_pool3d_with_indices.default", dtypes=REALS, upcast=False, fixed={"axes": 3}
)
def max_pool(
    self: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    dilation: Sequence[int] = (1,),
    ceil_mode: bool = False,
    *,
    axes: int,
) -> tuple[Tensor, Tensor]:
    """The maximum over each window. A place in the padding repeats the first or last real one."""
    counts = _pooled_sizes(self, axes, ceil_mode, kernel_size, stride, padding, dilation)
    options = (per_axis(v, axes) for v in (kernel_size, stride or kernel_size, padding, dilation))
    indices = []
    for size, count, kernel, step, pad, gap in zip(
        self.shape[-axes:], counts, *options, strict=True
    ):
        starts = (arange(count, self) * step - pad)[:, None]
        first, last = floor_div(gap - 1 - starts, gap), floor_div((size - 1) - starts, gap)
        taps = torch.minimum(torch.maximum(arange(kernel, self), first), last)
        indices.append((starts + taps * gap).clamp(0, size - 1))
    return windows.maxima(self, indices)


@decomposition(
    "aten.max_unpool2d", dtypes=FLOATS, upcast=False, replaces=UNCHECKED, fixed={"axes": 2}
)
@decomposition(
    "aten.max_unpool3d", dtypes=FLOATS, upcast=False, replaces=UNCHECKED, fixed={"axes": 3}
)
def max_unpool(
    self: Tensor, indices: Tensor, size: Sequence[Size], *rest: Any, axes: int
) -> Tensor:
    """Each value goes to the place that `indices` names."""
    require_in_range("indices", indices, math.prod(size[-axes:]))
    return call_torch_decomposition(self, indices, size, *rest)
