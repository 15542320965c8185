"""Plain resizing and its gradients. Only a graph that was differentiated first holds these ops."""

from collections.abc import Sequence

import torch
from torch import Tensor

from decomps.blocks import windows
from decomps.blocks.delegating import call_torch_decomposition
from decomps.blocks.indexing import arange, scalar, trailing
from decomps.blocks.windows import Filter
from decomps.core.diagnostics import Declined
from decomps.core.registry import decomposition
from metas.checks import FLOATS, Size, guard_or_false

Sizes = Sequence[Size]
NAN_FOR_INFINITY = "gives NaN beside an infinity"


def _axes(
    input_size: Sizes, output_size: Sizes, scales: Sequence[float | None], shortcuts: Sequence[int]
) -> list[tuple[Size, Size, float | None]]:
    factors = [factor if factor and factor > 0 else None for factor in (*scales, None, None, None)]
    axes = list(zip(input_size[2:], output_size, factors, strict=False))
    for size, count, factor in axes:
        if factor and any(factor != n and guard_or_false(count == n * size) for n in shortcuts):
            raise Declined("a factor gives the size of another, on which the kernels disagree")
    return axes


def _step(size: Size, count: Size, factor: float | None, like: Tensor) -> Tensor:
    return scalar(1 / factor, like) if factor else scalar(size, like) / count


@decomposition("aten.upsample_nearest1d_backward", dtypes=FLOATS, fixed={"shift": 0})
@decomposition("aten.upsample_nearest2d_backward", dtypes=FLOATS, fixed={"shift": 0})
@decomposition("aten.upsample_nearest3d_backward", dtypes=FLOATS, fixed={"shift": 0})
@decomposition("aten._upsample_nearest_exact1d_backward", dtypes=FLOATS, fixed={"shift": 0.5})
@decomposition("aten._upsample_nearest_exact2d_backward", dtypes=FLOATS, fixed={"shift": 0.5})
@decomposition("aten._upsample_nearest_exact3d_backward", dtypes=FLOATS, fixed={"shift": 0.5})
def nearest_backward(
    grad_output: Tensor, output_size: Sizes, input_size: Sizes, *scales: float | None, shift: float
) -> Tensor:
    """Output i adds to input floor((i + shift) s), with s in float32."""
    filters, single = [], grad_output.new_ones((1, 1), dtype=torch.float32)
    for size, count, factor in _axes(input_size, output_size, scales, () if shift else (1, 2)):
        source = (arange(count, single).float() + shift) * _step(size, count, factor, single)
        filters.append(Filter(source.long().clamp(max=size - 1)[:, None], single))
    return windows.apply_transposed(grad_output, filters, input_size[2:])


def _cubic(distance: Tensor) -> Tensor:
    """Keys' kernel with a = -0.75, up to a distance of 2."""
    inner = (1.25 * distance - 2.25) * distance * distance + 1
    return torch.where(
        distance < 1, inner, ((3.75 - 0.75 * distance) * distance - 6) * distance + 3
    )


def interpolation_taps(
    size: Size, count: Size, align_corners: bool, factor: float | None, like: Tensor, is_cubic: bool
) -> Filter:
    """Two or four for each output place. A tap beyond the edge is the edge."""
    place = arange(count, like).to(like.dtype)
    if align_corners:
        source = place * (scalar(size - 1, like) / torch.sym_max(count - 1, 1))
    else:
        source = (place + 0.5) * _step(size, count, factor, like) - 0.5
    source = (source if is_cubic else source.clamp(min=0))[:, None]
    below = source.floor().long().clamp(max=size - 1)
    offsets = arange(4, like) - 1 if is_cubic else arange(2, like)
    distance = ((source - below).clamp(0, 1) - offsets).abs()
    weight = _cubic(distance) if is_cubic else 1 - distance
    return Filter((below + offsets).clamp(0, size - 1), weight)


@decomposition("aten.upsample_linear1d_backward", dtypes=FLOATS)
@decomposition("aten.upsample_bilinear2d_backward", dtypes=FLOATS)
@decomposition("aten.upsample_trilinear3d_backward", dtypes=FLOATS)
@decomposition("aten.upsample_bicubic2d_backward", dtypes=FLOATS, fixed={"is_cubic": True})
def interpolation_backward(
    grad_output: Tensor,
    output_size: Sizes,
    input_size: Sizes,
    align_corners: bool,
    *scales: float | None,
    is_cubic: bool = False,
) -> Tensor:
    """The transpose of the taps along each axis."""
    filters = [
        interpolation_taps(size, count, align_corners, factor, grad_output, is_cubic)
        for size, count, factor in _axes(
            input_size, output_size, () if align_corners else scales, [1]
        )
    ]
    return windows.apply_transposed(grad_output, filters, input_size[2:])


def is_ambiguous(
    input_size: Sizes, output_size: Sizes, align_corners: bool, scales: Sequence[float | None]
) -> bool:
    """Whether a factor other than 1 leaves a size as it is. The kernels then disagree."""
    axes = zip(input_size[2:], output_size, () if align_corners else scales, strict=False)
    return any(f is not None and 0 < f != 1 and guard_or_false(n == m) for n, m, f in axes)


def interpolate_linearly(
    x: Tensor, output_size: Sizes, align_corners: bool, *scales: float | None
) -> Tensor:
    """As the kernel does. The form a + w (b - a) would give NaN beside an infinity."""
    axes = _axes(x.shape, output_size, () if align_corners else scales, [1])
    for dim, (size, count, factor) in reversed(list(enumerate(axes, 2))):
        index, weight = interpolation_taps(size, count, align_corners, factor, x, False)
        # Along an axis that keeps its size, both taps are the element itself.
        index = torch.where(scalar(size - count, index) == 0, index[:, :1], index)
        terms = (
            x.index_select(dim, index[:, i]) * trailing(weight[:, i], x.ndim - dim) for i in (0, 1)
        )
        x = torch.add(*terms)
    return x


@decomposition("aten.upsample_linear1d.default", dtypes=FLOATS, replaces=NAN_FOR_INFINITY)
@decomposition("aten.upsample_trilinear3d.default", dtypes=FLOATS)
def linear(self: Tensor, output_size: Sizes, align_corners: bool, *scales: float | None) -> Tensor:
    """(1 - w) a + w b along each axis."""
    if self.ndim == 3 and is_ambiguous(self.shape, output_size, align_corners, scales):
        return call_torch_decomposition(self, output_size, align_corners, *scales)
    return interpolate_linearly(self, output_size, align_corners, *scales)
