"""What the rewritten graph calls. They are ops, since torch caches no graph with other calls."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.indexing import along, arange, trailing
from decomps.blocks.jagged import segments_within, total_rows
from decomps.blocks.precision import upcast
from decomps.blocks.segments import require_offsets
from decomps.core import context
from decomps.inductor.codegen.lowerings.common import realized
from decomps.inductor.formulas.indexing import take_rows
from decomps.inductor.formulas.jagged import times_matrices
from decomps.inductor.formulas.replacements import REPLACEMENTS
from decomps.inductor.formulas.segment_reduce import bounds_of
from metas.checks import Size, guard_or_false

_library = torch.library.Library("decomps", "FRAGMENT")
_unsafe_index = torch.ops.aten._unsafe_index


def _op(arguments: str, returns: str = "Tensor") -> Callable[[Callable[..., Any]], Any]:
    def define(function: Callable[..., Any]) -> Any:
        name = _library.define(f"{function.__name__}({arguments}) -> {returns}")
        _library.impl(name, function, "CompositeImplicitAutograd")
        return getattr(torch.ops.decomps, name).default

    return define


@_op("Tensor values, Tensor offsets, SymInt length", "Tensor[]")
def places_of(values: Tensor, offsets: Tensor, length: Size) -> list[Tensor]:
    """Each value's segment, position, and whether the padded tensor holds it; then the bounds.

    A value that is cut off repeats the first position of the first segment. Any other substitute
    could have an infinite derivative, and spoil a weight's gradient that is finite in eager.
    """
    with context.using(replacements=REPLACEMENTS):
        segment, position, batch = segments_within(offsets, values.shape[0], length)
    is_held = segment < batch
    indices = (realized(torch.where(is_held, index, 0)) for index in (segment, position))
    return [*indices, is_held, *bounds_of(offsets, values.shape[0], length)]


@_op("Tensor values, Tensor offsets, float padding, Tensor[] places")
def as_if_padded(
    values: Tensor, offsets: Tensor, padding: float, places: Sequence[Tensor]
) -> Tensor:
    start = torch.where(offsets[:1] < offsets[1:2], offsets[:1], -1)
    first = realized(take_rows(values.detach(), start, padding))
    return torch.where(trailing(places[2], values.ndim), values, first)[:, None]


@_op("Tensor dense, int rank, int axis, Tensor[] places")
def rows_of(dense: Tensor, rank: int, axis: int, places: Sequence[Tensor]) -> Tensor:
    """The values' rows of `dense`, which broadcasts to `rank` dimensions.

    It is upcast first, since the backward sums the gradients in the dtype that was gathered.
    """
    aligned = upcast(dense)[(None,) * (rank - dense.ndim)].movedim(axis, 1)
    index = [
        torch.zeros_like(place) if guard_or_false(size == 1) else place
        for size, place in zip(aligned.shape, places[:2], strict=False)
    ]
    return _unsafe_index(aligned, index).unsqueeze(axis).to(dense.dtype)  # type: ignore[no-any-return]


@_op("Tensor rows, bool is_lower, SymInt diagonal, Tensor[] places")
def triangle(rows: Tensor, is_lower: bool, diagonal: Size, places: Sequence[Tensor]) -> Tensor:
    # Inductor compares floats with fewer vectors than it does 64-bit integers.
    column = realized(arange(rows.shape[-1], rows).float())
    edge = along(realized((places[1] + diagonal).float()), 0, rows.ndim)
    return torch.where(column <= edge if is_lower else column >= edge, rows, rows.new_zeros(()))


@_op("Tensor rows, Tensor dense, str equation, int axis, ScalarType dtype, Tensor[] places")
def einsum_of_rows(
    rows: Tensor,
    dense: Tensor,
    equation: str,
    axis: int,
    dtype: torch.dtype,
    places: Sequence[Tensor],
) -> Tensor:
    """For an equation that `rules.is_row_by_matrix` accepts."""
    left, right, result = equation.replace("->", ",").split(",")
    heads = [letter for letter in result[1:] if letter in left and letter in right]
    summed = [letter for letter in left if letter not in result]
    columns = [letter for letter in result if letter not in left]
    size = dict(zip(right, dense.shape, strict=True))

    def merged(tensor: Tensor, letters: str, *groups: list[str]) -> Tensor:
        order = [letters.index(letter) for group in groups for letter in group]
        sizes = [math.prod(tensor.shape[letters.index(c)] for c in group) for group in groups]
        return upcast(tensor.to(dtype)).permute(order).reshape(sizes)

    batch, row = result[0], result[axis]
    product = times_matrices(
        merged(rows, left, [batch, row], heads, summed),
        merged(dense, right, [batch], heads, summed, columns),
        places[0],
        *places[3:],
    )
    letters = [batch, row, *heads, *columns]
    product = product.view(rows.shape[0], 1, *(size[letter] for letter in letters[2:]))
    return product.permute([letters.index(letter) for letter in result]).to(dtype)


@_op("Tensor rows, Tensor offsets, SymInt? total, Tensor[] places", "(Tensor, Tensor[])")
def to_jagged(
    rows: Tensor, offsets: Tensor, total: Size | None, places: Sequence[Tensor]
) -> tuple[Tensor, list[Tensor]]:
    values = torch.where(trailing(places[2], rows.ndim - 1), rows[:, 0], rows.new_zeros(()))
    total = total_rows(offsets, total)
    if not guard_or_false(total == values.shape[0]):
        require_offsets("offsets", offsets, total)
        index = arange(total, offsets)
        found = _unsafe_index(values, [index.clamp(max=values.shape[0] - 1)])
        is_there = trailing(index < values.shape[0], values.ndim)
        values = torch.where(is_there, found, values.new_zeros(()))
    return values.contiguous(), [offsets]
