"""Balancing (Parlett and Reinsch, 1969): exact similarities that make eigenvalues easier to find.

The choices are LAPACK's, since the order of the eigenvalues follows from them.
"""

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, scalar
from decomps.blocks.loops import State, Step, for_loop, slice_at, while_loop
from decomps.blocks.matrices import column_norms, identity, permuted, swapped, take_columns

_MAX_SWEEPS = 64
_LARGEST_POWER = 60


def _isolate(_step: Step, a: Tensor, order: Tensor, first: Tensor, last: Tensor) -> State:
    """Among `first` to `last`, the last row that is zero off the diagonal moves to the end.
    Failing that, the first such column moves to the front."""
    index = arange(a.shape[-1], a)
    inside = (index >= first) & (index <= last)
    links = (a != 0) & (index[:, None] != index) & inside[..., None] & inside[..., None, :]
    row = torch.where(inside & ~links.any(-1), index, -1).amax(-1, keepdim=True)
    column = torch.where(inside & ~links.any(-2), index, last + 1).amin(-1, keepdim=True)
    has_row, has_column = row >= 0, (row < 0) & (column <= last)
    source = torch.where(has_row, row, torch.where(has_column, column, first))
    swap = swapped(index, source, torch.where(has_row, last, first))
    return permuted(a, swap), order.gather(-1, swap), first + has_column, last - has_row.long()


def _rescale(k: Step, a: Tensor, scales: Tensor, inside: Tensor) -> State:
    """Multiply column k by a power of 2, and divide row k by it, to bring their norms together."""
    index, limits = arange(a.shape[-1], a), torch.finfo(a.dtype)
    both = torch.cat([slice_at(a, k, -1), slice_at(a, k, -2).mT], -1).abs()
    column, row = column_norms(torch.where(inside[..., None], both, 0)).unbind(-1)
    power = (((row / column).log2() - 1) / 2).ceil().clamp(-_LARGEST_POWER, _LARGEST_POWER)
    factor = torch.pow(2.0, power)
    helps = (column * factor + row / factor < 0.95 * (column + row)) & (column > 0) & (row > 0)
    tallest, widest = both.amax(-2, keepdim=True).unbind(-1)
    fits = torch.maximum(tallest * factor, widest / factor) < limits.max
    total, reach = scales * factor, limits.eps / limits.tiny
    fits = fits & (total < reach) & (total > 1 / reach)
    factors = torch.where((index == k) & inside & helps & fits, factor, 1)
    return a * (factors[..., None, :] / factors[..., None]), scales * factors


def _rescale_until_settled(a: Tensor, scales: Tensor, inside: Tensor) -> State:
    def condition(step: Tensor, idle: Tensor, *rest: Tensor) -> Tensor:
        return (idle < rest[-1]) & (step < _MAX_SWEEPS * rest[-1])

    def body(step: Tensor, idle: Tensor, *rest: Tensor) -> State:
        a, before, inside, size = rest
        a, scales = _rescale(step.remainder(size), a, before, inside)
        return step + 1, torch.where((scales != before).any(), 0, idle + 1), a, scales

    zero = scalar(0, a, torch.int64)
    return while_loop(condition, body, (zero, zero, a, scales), (inside, zero + a.shape[-1]))[2:]


def balance(a: Tensor, is_one_sweep: bool) -> tuple[Tensor, Tensor]:
    """S^-1 A S and S, where S is a permutation times powers of 2. A must be finite."""
    size = a.shape[-1]
    index = arange(size, a)
    first = index.new_zeros((*a.shape[:-2], 1))
    state = (a, index.expand(a.shape[:-1]), first, first + (size - 1))
    a, order, first, last = for_loop(size - 1, _isolate, state)
    inside = (index >= first) & (index <= last)
    scales = a.new_ones(a.shape[:-1], dtype=a.dtype.to_real())
    if is_one_sweep:
        a, scales = for_loop(size, _rescale, (a, scales), (inside,))
    else:
        a, scales = _rescale_until_settled(a, scales, inside)
    return a, take_columns(identity(a, size, size), order) * scales[..., None, :]
