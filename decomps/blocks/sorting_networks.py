"""Stable sorting along the last dimension, by comparisons alone."""

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, floor_div, scalar
from decomps.blocks.loops import State, Step, ceil_log2, may_loop, while_loop
from metas.checks import upper_bound

_FEW = 32


def _precedes(a: Tensor, b: Tensor, is_earlier: Tensor, descending: bool) -> Tensor:
    """NaN is the largest value. Of two that tie, the earlier one comes first."""
    low, high = (b, a) if descending else (a, b)
    is_less, is_greater = low < high, high < low
    if a.is_floating_point():
        low_is_nan, high_is_nan = low.isnan(), high.isnan()
        is_less = is_less | (high_is_nan & ~low_is_nan)
        is_greater = is_greater | (low_is_nan & ~high_is_nan)
    return is_less | (is_earlier & ~is_greater)


def _by_counting(values: Tensor, descending: bool) -> Tensor:
    """An element's rank is the count of those that precede it."""
    place = arange(values.shape[-1], values)
    is_earlier = place < place[:, None]
    rank = _precedes(values[..., None, :], values[..., None], is_earlier, descending).sum(-1)
    return ((rank[..., None, :] == place[:, None]) * place).sum(-1)


def _by_merging(values: Tensor, descending: bool) -> Tensor:
    """Batcher's bitonic network, in the form whose comparators all point one way.

    So it sorts any length: a partner beyond the end counts as larger, and nothing moves.
    """

    def exchange(block: Step, gap: Step, values: Tensor, order: Tensor) -> State:
        place = arange(values.shape[-1], values)
        mirrored = floor_div(place, block) * (2 * block) + (block - 1) - place
        shifted = torch.where(floor_div(place, gap) % 2 == 0, place + gap, place - gap)
        partner = torch.where(scalar(0, place) + 2 * gap == block, mirrored, shifted)
        partner = torch.where(partner < values.shape[-1], partner, place)
        other, its_order = (t.index_select(-1, partner) for t in (values, order))
        keeps = _precedes(values, other, order < its_order, descending) == (place < partner)
        return torch.where(keeps, values, other), torch.where(keeps, order, its_order)

    def advance(block: Tensor, gap: Tensor, values: Tensor, order: Tensor, _size: Tensor) -> State:
        is_merged = gap == 1
        following = torch.where(is_merged, block, floor_div(gap, 2))
        return block + block * is_merged, following, *exchange(block, gap, values, order)

    size = values.shape[-1]
    state: State = (values, arange(size, values).expand(values.shape))
    if may_loop() and not isinstance(size, int):
        one = scalar(1, state[1])
        start = (2 * one, one, *state)
        return while_loop(lambda b, *rest: b < 2 * rest[-1], advance, start, [one * size])[3]
    for level in range(ceil_log2(size)):
        for power in reversed(range(level + 1)):
            state = exchange(2 << level, 1 << power, *state)
    return state[1]


def order_by_comparing(values: Tensor, descending: bool) -> Tensor:
    size = values.shape[-1]
    is_short = (upper_bound(size) or _FEW + 1) <= _FEW
    return (_by_counting if is_short else _by_merging)(values, descending)
