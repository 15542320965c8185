"""The loops of linear grid sampling. Each runs over the points, with the channels innermost.

Written in tensor ops, every corner of every point would get a stored index and weight. These
lowerings keep them in registers. They check no bounds, since the image has a border of zeros.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import sympy
from torch._inductor import ir
from torch._inductor.lowering import register_lowering
from torch._inductor.virtualized import ops

from decomps.inductor.codegen.ir_nodes import (
    BatchParallelScatter,
    FixedNestScatter,
    new_target,
    scatter_into,
)
from decomps.inductor.codegen.lowerings.common import define, sum_of_terms

_MOST_UNROLLED = 8

# `pixels` is (batch, groups, *sizes with the border, lanes), and `grad` is (batch, groups, *points,
# lanes). `corner` is each point's first pixel in its flattened image, and there is one tensor of
# `fractions` for each axis; all are (batch, *points).
_POINTS = "Tensor corner, Tensor[] fractions"
zero_pad = define(
    "zero_pad(Tensor image, SymInt[] shape, int margin, Tensor? after=None) -> Tensor",
    lambda _, shape, *__: shape,
)
interpolate = define(
    f"interpolate(Tensor pixels, {_POINTS}) -> Tensor",
    lambda pixels, corner, _: (*pixels.shape[:2], *corner.shape[1:], pixels.shape[-1]),
)
image_gradient = define(
    f"image_gradient(Tensor grad, SymInt[] shape, {_POINTS}) -> Tensor", lambda _, shape, *__: shape
)
position_gradient = define(
    f"position_gradient(Tensor pixels, Tensor grad, {_POINTS}, int axis) -> Tensor",
    lambda _, grad, *__: grad.shape[:-1],
)


def _over_channels(
    target: Any, ranges: Sequence[Any], stores: Callable[..., Any], *options: Any, **named: Any
) -> Any:
    """`scatter_into`, with the last loop unrolled if it is short.

    Inductor would run such a loop as one masked vector, whose stores are slow. Given the stores
    side by side, the C++ compiler joins them into short vectors instead.
    """
    *outer, width = ranges
    if not (sympy.sympify(width).is_number and 1 < width <= _MOST_UNROLLED):
        return scatter_into(target, ranges, stores, *options, **named)

    def unrolled(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        by_channel = [stores([*at, sympy.Integer(channel)]) for channel in range(width)]
        return [store for pixel in zip(*by_channel, strict=True) for store in pixel]

    return scatter_into(target, outer, unrolled, *options, **named)


def _corners(pixels: Any, corner: Any, at: Sequence[Any]) -> list[list[Any]]:
    """The pixels around one point. As `pixels` is contiguous, its last axis reaches them all."""
    sizes, place = pixels.get_size()[2:-1], corner.make_loader()([at[0], *at[2:]])
    first = ops.indirect_indexing(place, sympy.prod(sizes), check=False, wrap_neg=False)
    steps = itertools.product((sympy.S.Zero, sympy.S.One), repeat=len(sizes))
    return [[*at[:2], *step[:-1], first + step[-1]] for step in steps]


def _weights(fractions: Sequence[Any], at: Sequence[Any]) -> list[tuple[Any, Any]]:
    """For each axis, the weights of the pixel before the point and of the pixel after it."""
    one = ops.constant(1, fractions[0].get_dtype())
    return [(one - t, t) for t in (each.make_loader()([at[0], *at[2:]]) for each in fractions)]


def _interpolated(values: Sequence[Any], weights: Sequence[tuple[Any, Any] | None]) -> Any:
    """Interpolate along each axis in turn. An axis whose weights are None is differentiated."""
    for sides in reversed(weights):
        pairs = zip(values[::2], values[1::2], strict=True)
        values = [ops.fma(b, sides[1], a * sides[0]) if sides else b - a for a, b in pairs]
    return values[0]


@register_lowering(zero_pad, type_promotion_kind=None)
def _lower_zero_pad(image: Any, shape: list[Any], margin: int, after: Any = None) -> Any:
    """`image` in a zero tensor of `shape`, offset by `margin` on each spatial axis."""
    load = image.make_loader()

    def copy(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        return [([*at[:2], *(place + margin for place in at[2:-1]), at[-1]], load(at))]

    return _over_channels(new_target(image, shape, 0), image.get_size(), copy, replace=True)


@register_lowering(interpolate, type_promotion_kind=None)
def _lower_interpolate(pixels: Any, corner: Any, fractions: list[Any]) -> Any:
    pixels = ir.ExternKernel.require_contiguous(pixels)
    load, sizes = pixels.make_loader(), pixels.get_size()

    def value(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        values = [load([*pixel, at[-1]]) for pixel in _corners(pixels, corner, at[:-1])]
        return [(at, _interpolated(values, _weights(fractions, at[:-1])))]

    ranges = [*sizes[:2], *corner.get_size()[1:], sizes[-1]]
    return _over_channels(new_target(pixels, ranges), ranges, value, FixedNestScatter, replace=True)


@register_lowering(image_gradient, type_promotion_kind=None)
def _lower_image_gradient(grad: Any, shape: list[Any], corner: Any, fractions: list[Any]) -> Any:
    load, target = grad.make_loader(), new_target(grad, shape, 0)

    def additions(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        shares = [load(at)]
        for sides in _weights(fractions, at[:-1]):
            shares = [share * side for share in shares for side in sides]
        places = ([*pixel, at[-1]] for pixel in _corners(target, corner, at[:-1]))
        return list(zip(places, shares, strict=True))

    return _over_channels(target, grad.get_size(), additions, BatchParallelScatter)


@register_lowering(position_gradient, type_promotion_kind=None)
def _lower_position_gradient(
    pixels: Any, grad: Any, corner: Any, fractions: list[Any], axis: int
) -> Any:
    pixels = ir.ExternKernel.require_contiguous(pixels)
    load, load_grad = pixels.make_loader(), grad.make_loader()

    def element(at: Sequence[Any], lane: Sequence[Any]) -> Any:
        values = [load([*pixel, *lane]) for pixel in _corners(pixels, corner, at)]
        weights = [None if a == axis else sides for a, sides in enumerate(_weights(fractions, at))]
        return _interpolated(values, weights) * load_grad([*at, *lane])

    return sum_of_terms(grad, element, grad.get_size()[:-1], grad.get_size()[-1])
