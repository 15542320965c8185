"""Linear grid sampling as three loops over points, with the channels innermost.

In tensor ops, Inductor would store an index and a weight for every tap of every point. These
lowerings keep them in registers.
"""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor
from torch._inductor import ir
from torch._inductor.lowering import register_lowering
from torch._inductor.virtualized import ops

from decomps.aten.nn.grid_sampler import is_vectorised, nan_border, position
from decomps.core.entry import Declined
from decomps.inductor import hooks
from decomps.inductor.rows import define, lower_realized, realized
from decomps.inductor.scatters import ByBatch, scatter_into
from metas.aten.grid_sampler import BILINEAR, ZEROS

# `pixels` is (batch, *sizes, channels), `grad` is (batch, *points, channels), and there is one
# (batch, *points) tensor of `positions` for each axis. Flattened, symbolic axes would cost a
# division for every element.
_interpolate = define(
    "interpolate(Tensor pixels, Tensor[] positions, bool skips) -> Tensor",
    lambda pixels, positions, _: (*positions[0].shape, pixels.shape[-1]),
)
_spread = define(
    "spread(Tensor target, Tensor grad, Tensor[] positions) -> Tensor", lambda t, *_: t.shape
)
_slope = define(
    "slope(Tensor pixels, Tensor grad, Tensor[] positions, bool skips, int axis) -> Tensor",
    lambda _, grad, *__: grad.shape[:-1],
)
_FEW_CHANNELS = 8


class _Tap(NamedTuple):
    pixel: list[Any]
    """The batch, and the place on each axis."""
    exists: Any
    weights: list[Any]
    """One factor for each axis."""
    steps: tuple[int, ...]


def _product(factors: Sequence[Any]) -> Any:
    return functools.reduce(ops.mul, factors)


def _taps(positions: Sequence[Any], image: Any, point: Sequence[Any]) -> Iterator[_Tap]:
    """The corners around one point. A missing one stands at pixel 0 of its axis."""
    dtype, sizes = positions[0].get_dtype(), image.get_size()[1:-1]
    zero, one = ops.constant(0, dtype), ops.constant(1, dtype)
    axes = []
    for tensor, size in zip(positions, sizes, strict=True):
        x = tensor.make_loader()(point)
        left, sides = ops.floor(x), []
        for pixel, weight in ((left, one - (x - left)), (left + one, x - left)):
            exists = ops.logical_and(
                ops.ge(pixel, zero), ops.lt(pixel, ops.index_expr(size, dtype))
            )
            index = ops.to_dtype(ops.where(exists, pixel, zero), torch.int64)
            place = ops.indirect_indexing(index, size, check=False, wrap_neg=False)
            sides.append((place, exists, weight))
        axes.append(sides)
    for steps in itertools.product((0, 1), repeat=len(sizes)):
        places, exist, weights = zip(*map(list.__getitem__, axes, steps), strict=True)
        pixel = [point[0], *places]
        yield _Tap(pixel, functools.reduce(ops.logical_and, exist), list(weights), steps)


def _weighted(tap: _Tap, value: Any, weight: Any, skips: bool, dtype: torch.dtype) -> Any:
    """A missing pixel is skipped, or else counts as a 0 that a NaN weight still spoils."""
    zero = ops.constant(0, dtype)
    if skips:
        return ops.where(tap.exists, value * weight, zero)
    return ops.where(tap.exists, value, zero) * weight


@register_lowering(_interpolate, type_promotion_kind=None)
def _lower_interpolate(pixels: Any, positions: list[Any], skips: bool) -> Any:
    load, dtype = pixels.make_loader(), pixels.get_dtype()

    def element(at: Sequence[Any]) -> Any:
        terms = (
            _weighted(tap, load([*tap.pixel, at[-1]]), _product(tap.weights), skips, dtype)
            for tap in _taps(positions, pixels, at[:-1])
        )
        return functools.reduce(ops.add, terms)

    ranges = [*positions[0].get_size(), pixels.get_size()[-1]]
    device = pixels.get_device()
    return lower_realized(
        ir.Pointwise.create(device=device, dtype=dtype, inner_fn=element, ranges=ranges)
    )


@register_lowering(_spread, type_promotion_kind=None)
def _lower_spread(target: Any, grad: Any, positions: list[Any]) -> Any:
    load, dtype = grad.make_loader(), grad.get_dtype()

    *points, channels = grad.get_size()
    # A masked store of a part of a vector is slower than its few elements one by one.
    is_narrow = channels.is_number and channels < _FEW_CHANNELS

    def additions(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        added, point = [], at[: len(points)]
        for tap in _taps(positions, target, point):
            for channel in map(sympy.Integer, range(channels)) if is_narrow else at[-1:]:
                share = _weighted(tap, load([*point, channel]), _product(tap.weights), True, dtype)
                added.append(([*tap.pixel, channel], share))
        return added

    ranges = points if is_narrow else grad.get_size()
    return scatter_into(lower_realized(target), ranges, additions, ByBatch)


@register_lowering(_slope, type_promotion_kind=None)
def _lower_slope(pixels: Any, grad: Any, positions: list[Any], skips: bool, axis: int) -> Any:
    load, load_grad, dtype = pixels.make_loader(), grad.make_loader(), grad.get_dtype()

    def element(point: Sequence[Any], channel: Sequence[Any]) -> Any:
        terms = []
        for tap in _taps(positions, pixels, point):
            sign = ops.constant(2 * tap.steps[axis] - 1, dtype)
            slope = _product([*tap.weights[:axis], sign, *tap.weights[axis + 1 :]])
            value, pull = load([*tap.pixel, *channel]), load_grad([*point, *channel])
            terms.append(_weighted(tap, value, slope * pull, skips, dtype))
        return functools.reduce(ops.add, terms)

    with hooks.no_unrolled_reductions():
        total = ir.Reduction.create(
            device=grad.get_device(),
            dst_dtype=dtype,
            src_dtype=dtype,
            inner_fn=element,
            ranges=grad.get_size()[:-1],
            reduction_ranges=grad.get_size()[-1:],
            reduction_type="sum",
        )
    total.realize()
    return total


def _channels_last(image: Tensor, after: Tensor | None = None) -> Tensor:
    return realized(image.movedim(1, -1), after)


def _positions(
    input: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool, place_nan: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """Each axis's positions in pixels, and their derivatives."""
    if mode != BILINEAR:
        raise Declined("only linear sampling has a form for Inductor")
    positions, stretches = [], []
    for axis, size in enumerate(input.shape[2:]):
        nan_at = nan_border(input, size) if place_nan else None
        coordinate = grid[..., -1 - axis]
        x, stretch = position(coordinate, size, mode, padding, align_corners, nan_at)
        positions.append(x if padding == ZEROS else realized(x))
        stretches.append(stretch)
    return positions, stretches


def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """The weighted sum of the pixels around each point, for all channels at once."""
    positions, _ = _positions(input, grid, interpolation_mode, padding_mode, align_corners, True)
    skips = not is_vectorised(input)
    return _interpolate(_channels_last(input), positions, skips).movedim(-1, 1)


def grid_sampler_backward(
    grad_output: Tensor,
    input: Tensor,
    grid: Tensor,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
    output_mask: Sequence[bool],
) -> tuple[Tensor | None, Tensor]:
    """Pixels get the gradient by their weights; the grid gets it by the weights' derivatives."""
    modes, skips = (interpolation_mode, padding_mode, align_corners), not is_vectorised(input)
    positions, stretches = _positions(input, grid, *modes, place_nan=not skips)
    grad = _channels_last(grad_output)
    pixels = _channels_last(input, after=grad)
    components = [
        _slope(pixels, grad, positions, skips, axis) * stretch
        for axis, stretch in enumerate(stretches)
    ]
    grad_grid = torch.stack(components[::-1], -1)
    if not output_mask[0]:
        return None, grad_grid
    spread = _spread(input.new_zeros(pixels.shape), grad, positions)
    return spread.movedim(-1, 1), grad_grid
