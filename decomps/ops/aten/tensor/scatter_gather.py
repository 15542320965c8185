"""Core ATen's ways to read and write by index, from gather, scatter and scatter_add."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import DynamicOutputShapeException

from decomps.blocks.data_dependent import outside, raise_if_any, require_in_range
from decomps.blocks.indexing import along, floor_div, or_spare, pad, trailing
from decomps.blocks.loops import State
from decomps.blocks.scans import scan
from decomps.blocks.selecting import coordinates, true_positions
from decomps.blocks.sorting import starts_run
from decomps.core.diagnostics import Declined
from decomps.core.entry import backend_supports, decline_if_tracing_real_tensors
from decomps.core.layout import match_layout
from decomps.core.registry import decomposition
from metas import checks
from metas.checks import guard_or_false, require
from metas.outputs import infer_outputs

aten = torch.ops.aten
Indices = Sequence[Tensor | None]
_MASKS = (torch.bool, torch.uint8)


@decomposition("aten.index_select.default", upcast=False)
def index_select(self: Tensor, dim: int, index: Tensor) -> Tensor:
    """`gather`, with the same index for every element of a slice."""
    base, index = torch.atleast_1d(self, index)
    shape = list(base.shape)
    shape[dim] = index.shape[0]
    picked = base.gather(dim, along(index.long(), dim, base.ndim).expand(shape))
    return picked if self.ndim else picked.view(())


class _Rows(NamedTuple):
    """Advanced indexing as the choice of rows, once the indexed dimensions come first."""

    order: list[int]
    indexed: int
    row: Tensor
    place: int
    """Where the result has the dimensions of the indices."""

    def of(self, tensor: Tensor) -> Tensor:
        return tensor.permute(self.order).flatten(0, self.indexed - 1)


def _without_masks(self: Tensor, indices: Indices) -> list[Tensor | None]:
    found: list[Tensor | None] = []
    for index in indices:
        if index is not None and index.dtype in _MASKS:
            checks.shape("a mask", index, self.shape[len(found) :][: index.ndim], IndexError)
            decline_if_tracing_real_tensors()
            try:
                found += index.nonzero().unbind(1)
            except DynamicOutputShapeException:
                raise Declined("this trace does not allow the size that a mask selects") from None
        else:
            found.append(index)
    return found


def _rows(self: Tensor, indices: Indices) -> _Rows:
    given = {d: i for d, i in enumerate(_without_masks(self, indices)) if i is not None}
    row = None
    for dim, index in given.items():
        size, index = self.shape[dim], index.long()
        if not guard_or_false(self.numel() == 0):
            raise_if_any(outside(index + size, 2 * size), "index out of range")
        index = torch.where(index < 0, index + size, index)
        row = index if row is None else row * size + index
    require(row is not None, "indices must hold a tensor")
    assert row is not None
    are_adjacent = max(given) - min(given) < len(given)
    order = [*given, *(dim for dim in range(self.ndim) if dim not in given)]
    return _Rows(order, len(given), row, min(given) if are_adjacent else 0)


@decomposition("aten.index.Tensor", use_meta=False)
def index(self: Tensor, indices: Indices) -> Tensor:
    """One `index_select`, by the flat place in the indexed dimensions."""
    indices = _without_masks(self, indices)
    expected = infer_outputs(aten.index.Tensor, (self, indices), {})[0]
    rows = _rows(self, indices)
    source, rank = rows.of(self), rows.row.ndim
    picked = source.index_select(0, rows.row.flatten()).view((*rows.row.shape, *source.shape[1:]))
    moved = picked.movedim(tuple(range(rank)), tuple(range(rows.place, rows.place + rank)))
    return match_layout(moved, expected, [self])


@decomposition("aten.index_put.default", upcast=False)
def index_put(self: Tensor, indices: Indices, values: Tensor, accumulate: bool = False) -> Tensor:
    """One scatter, by the flat place in the indexed dimensions. A lone mask needs only `where`."""
    *skipped, last = indices
    is_lone_mask = last is not None and last.dtype in _MASKS and all(i is None for i in skipped)
    if last is not None and is_lone_mask and guard_or_false(values.numel() == 1):
        checks.shape("a mask", last, self.shape[len(skipped) :][: last.ndim], IndexError)
        mask, value = trailing(last != 0, self.ndim - len(skipped)), values.view(())
        return torch.where(mask, self + value if accumulate else value, self)
    rows = _rows(self, indices)
    base, rank, place = rows.of(self), rows.row.ndim, rows.place
    rest = base.shape[1:]
    values = values.expand((*rest[:place], *rows.row.shape, *rest[place:]))
    values = values.movedim(tuple(range(place, place + rank)), tuple(range(rank)))
    values = values.reshape((rows.row.numel(), *rest))
    spread = trailing(rows.row.flatten(), base.ndim).expand(values.shape)
    written = (base.scatter_add if accumulate else base.scatter)(0, spread, values)
    written = written.reshape([self.shape[dim] for dim in rows.order])
    return written.permute([rows.order.index(dim) for dim in range(self.ndim)])


@decomposition("aten.nonzero.default", upcast=False)
def nonzero(self: Tensor) -> Tensor:
    """The coordinates of each flat place that holds no zero."""
    return coordinates(true_positions(self.flatten() != 0), self.shape)


@decomposition("aten.masked_scatter.default", upcast=False)
def masked_scatter(self: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """The nth place where the mask holds gets element n of `source`."""
    self, mask = torch.broadcast_tensors(self, mask)
    raise_if_any(mask.sum() > source.numel(), "source has fewer elements than the mask selects")
    rank = (mask.flatten().cumsum(0) - 1).clamp(0, source.numel())
    return torch.where(mask, pad(source.flatten(), 0, 0, 1)[rank].view(self.shape), self)


@decomposition("aten.scatter.value", upcast=False)
def scatter_value(self: Tensor, dim: int, index: Tensor, value: float) -> Tensor:
    """`scatter` of a tensor that holds the value everywhere."""
    return self.scatter(dim, index, self.new_full(index.shape, value))


def _identity(reduce: str, dtype: torch.dtype) -> float:
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    if dtype.is_floating_point:
        return -math.inf if reduce == "amax" else math.inf
    return torch.iinfo(dtype).min if reduce == "amax" else torch.iinfo(dtype).max


def _by_sorting(
    combine: Callable[..., Tensor], base: Tensor, index: Tensor, src: Tensor, identity: float
) -> Tensor:
    """Along the last dimension: sort by index, scan each run, and write the end of the run."""

    def within_runs(earlier: State, later: State) -> list[Tensor]:
        merged = torch.where(earlier[0] == later[0], combine(earlier[1], later[1]), later[1])
        return [later[0], merged]

    slots, order = aten.sort.default(index, -1)
    totals = scan(within_runs, [slots, src.gather(-1, order)], -1)[1]
    size = base.shape[-1]
    ends_run = pad(starts_run(slots), -1, 0, 1, True)[..., 1:]
    found = base.new_full((*base.shape[:-1], size + 1), identity)
    return combine(base, found.scatter(-1, or_spare(slots, ends_run, size), totals)[..., :size])


@decomposition("aten.scatter_reduce.two", dtypes=checks.NON_COMPLEX)
def scatter_reduce(
    self: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Sums and means by `scatter_add`, the others by sorting."""
    reduce = {"max": "amax", "min": "amin"}.get(reduce, reduce)
    checks.one_of("reduce", reduce, ("sum", "mean", "prod", "amax", "amin"))
    if guard_or_false(index.numel() == 0):
        return self
    if self.dtype == torch.bool:
        require(reduce != "mean", "booleans have no mean", error=NotImplementedError)
        counts = scatter_reduce(
            self.int(), dim, index, src.int(), reduce, include_self=include_self
        )
        return counts > 0
    base, index, src = torch.atleast_1d(self, index.long(), src)
    require_in_range("index", index, base.shape[dim])
    src, identity = src[tuple(map(slice, index.shape))], _identity(reduce, self.dtype)
    base = base if include_self else base.scatter(dim, index, torch.full_like(src, identity))
    if reduce in ("sum", "mean"):
        result = base.scatter_add(dim, index, src)
    elif backend_supports(aten.scatter_reduce.two, base, dim, index, src, reduce):
        result = base.scatter_reduce(dim, index, src, reduce)
    else:
        combine = {"prod": torch.mul, "amax": torch.maximum, "amin": torch.minimum}[reduce]
        base, index, src = (t.movedim(dim, -1) for t in (base, index, src))
        result = _by_sorting(combine, base, index, src, identity).movedim(-1, dim)
    if reduce == "mean":
        counts = torch.full_like(base, include_self, dtype=torch.int64)
        counts = counts.scatter_add(dim, index, torch.ones_like(index)).clamp(min=1)
        result = result / counts if self.is_floating_point() else floor_div(result, counts)
    return result.reshape(self.shape)
