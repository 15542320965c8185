"""Gathers and scatters of whole rows.

An index that is out of range reads the fill value, or writes to a spare row. So these loops need
one comparison, where Inductor's indexing has a wrap-around and a check, and they cannot fault. The
decomposition reports a bad index by a run-time check outside the loop.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor import ir
from torch._inductor.lowering import lowerings, register_lowering
from torch._inductor.virtualized import ops

from decomps.inductor.codegen.ir_nodes import SequentialScatter, scatter_into
from decomps.inductor.codegen.lowerings.common import define, lower_realized
from decomps.inductor.codegen.node_kinds import size_hint

_COMBINATIONS = {"amax": "maximum", "amin": "minimum", "prod": "mul"}


take_rows = define(
    "take_rows(Tensor source, Tensor index, Scalar fill) -> Tensor",
    lambda source, index, _: (*index.shape, *source.shape[1:]),
)
scatter_rows = define(
    "scatter_rows(Tensor target, Tensor index, Tensor rows, str how) -> Tensor",
    lambda target, *_: target.shape,
)
"""The last row of `target` is the spare one. The dimensions of `index` lead those of `rows`."""
running_sum = define("running_sum(Tensor self) -> Tensor", lambda self: self.shape)


def _is_within(row: Any, size: Any) -> Any:
    zero, end = ops.constant(0, torch.int64), ops.index_expr(size, torch.int64)
    return ops.logical_and(ops.ge(row, zero), ops.lt(row, end))


def _row_loader(index: Any, has_columns: bool) -> Any:
    if has_columns:
        index.realize()
    return lowerings[torch.ops.prims.convert_element_type.default](index, torch.int64).make_loader()


@register_lowering(take_rows, type_promotion_kind=None)
def _lower_take(source: Any, index: Any, fill: float) -> Any:
    (size, *columns), rank = source.get_size(), len(index.get_size())
    if rank == 1 and size_hint(index.get_numel()) > 2 * size_hint(size):  # rows are read often
        source.realize()
    load_row, load = _row_loader(index, bool(columns)), source.make_loader()

    def element(at: Sequence[Any]) -> Any:
        row = load_row(at[:rank])
        place = ops.indirect_indexing(row, size, check=False, wrap_neg=False)
        return ops.masked(_is_within(row, size), lambda: load([place, *at[rank:]]), fill)

    return ir.Pointwise.create(
        device=source.get_device(),
        dtype=source.get_dtype(),
        inner_fn=element,
        ranges=[*index.get_size(), *columns],
    )


@register_lowering(scatter_rows, type_promotion_kind=None)
def _lower_scatter(target: Any, index: Any, rows: Any, how: str) -> Any:
    (size, *columns), rank = target.get_size(), len(index.get_size())
    result = lower_realized(target)
    load_row, load = _row_loader(index, bool(columns)), rows.make_loader()

    def place(at: Sequence[Any]) -> list[Any]:
        row = load_row(at[:rank])
        row = ops.where(_is_within(row, size), row, ops.index_expr(size - 1, torch.int64))
        return [ops.indirect_indexing(row, size, check=False, wrap_neg=False), *at[rank:]]

    def combined(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        where = place(at)
        return [(where, getattr(ops, _COMBINATIONS[how])(result.make_loader()(where), load(at)))]

    if how == "sum":
        return scatter_into(result, rows.get_size(), lambda at: [(place(at), load(at))])
    return scatter_into(result, rows.get_size(), combined, SequentialScatter, replace=True)


@register_lowering(running_sum, type_promotion_kind=None)
def _lower_running_sum(counts: Any) -> Any:
    sums = lower_realized(counts)
    (size,), load = sums.get_size(), sums.make_loader()
    return scatter_into(sums, [size - 1], lambda at: [([at[0] + 1], load(at))], SequentialScatter)
