"""The `unique` family."""

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, count
from decomps.blocks.loops import Step, for_loop, slice_at
from decomps.blocks.selecting import true_positions
from decomps.blocks.sorting import stable_order, starts_run
from decomps.core.diagnostics import Declined
from decomps.core.registry import decomposition
from metas.checks import NON_COMPLEX, guard_or_false
from metas.outputs import on_cpu

Triple = tuple[Tensor, Tensor, Tensor]


def _groups(is_new: Tensor, order: Tensor | None) -> Triple:
    """From the starts of runs: the first member of each, every element's run, and their lengths."""
    firsts, run = true_positions(is_new), is_new.cumsum(0) - 1
    counts = count(firsts.shape[0], run)
    if order is None:
        return firsts, run, counts
    return order.index_select(0, firsts), torch.zeros_like(run).scatter(0, order, run), counts


def _unique_elements(self: Tensor, consecutive: bool, inverse: bool, counts: bool) -> Triple:
    flat = self.flatten()
    ordered, order = (flat, None) if consecutive else torch.ops.aten.sort.default(flat)
    firsts, runs, lengths = _groups(starts_run(ordered), order)
    nothing = runs.new_empty(0)
    return (
        flat.index_select(0, firsts),
        runs.view(self.shape) if inverse else nothing,
        lengths if counts else nothing,
    )


def _unique_slices(
    self: Tensor, dim: int, consecutive: bool, inverse: bool, counts: bool
) -> Triple:
    if guard_or_false(self.numel() == 0):
        raise Declined("an empty tensor has no slices to compare")
    rows = self.movedim(dim, 0)
    rows, order = rows.reshape(rows.shape[0], -1), None
    if not consecutive:

        def by_column(step: Step, order: Tensor, columns: Tensor) -> tuple[Tensor]:
            keys = slice_at(columns, step).squeeze(0).index_select(0, order)
            return (order.index_select(0, stable_order(keys)),)

        # Stable sorts, from the last column to the first, give the lexicographic order.
        (order,) = for_loop(
            rows.shape[1], by_column, [arange(rows.shape[0], rows)], [rows.T.flip(0)]
        )
        rows = rows.index_select(0, order)
    firsts, runs, lengths = _groups(starts_run(rows.T).any(0), order)
    extras = (
        t if wanted or on_cpu(self) else t.new_empty(0)
        for t, wanted in ((runs, inverse), (lengths, counts))
    )
    return self.index_select(dim, firsts), next(extras), next(extras)


@decomposition("aten._unique2", upcast=False, dtypes=NON_COMPLEX)
def unique2(
    self: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Triple:
    """The distinct values, always sorted. Every NaN is distinct."""
    return _unique_elements(self, False, return_inverse, return_counts)


@decomposition("aten._unique", upcast=False, dtypes=NON_COMPLEX)
def unique1(
    self: Tensor, sorted: bool = True, return_inverse: bool = False
) -> tuple[Tensor, Tensor]:
    """As `_unique2`, without counts."""
    return unique2(self, sorted, return_inverse)[:2]


@decomposition("aten.unique_dim", upcast=False, dtypes=NON_COMPLEX)
def unique_dim(
    self: Tensor,
    dim: int,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Triple:
    """The distinct slices, in lexicographic order."""
    return _unique_slices(self, dim, False, return_inverse, return_counts)


@decomposition("aten.unique_dim_consecutive", upcast=False, dtypes=NON_COMPLEX)
def unique_dim_consecutive(
    self: Tensor, dim: int, return_inverse: bool = False, return_counts: bool = False
) -> Triple:
    """The first of each run of equal slices."""
    return _unique_slices(self, dim, True, return_inverse, return_counts)


@decomposition("aten.unique_consecutive", upcast=False, dtypes=NON_COMPLEX)
def unique_consecutive(
    self: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Triple:
    """The first of each run of equal elements, or of equal slices."""
    if dim is None or (dim == 0 and self.ndim == 1):
        return _unique_elements(self, True, return_inverse, return_counts)
    return unique_dim_consecutive(self, dim, return_inverse, return_counts)
