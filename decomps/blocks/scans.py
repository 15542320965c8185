"""Running combinations in log n steps (Hillis and Steele, 1986)."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from decomps.blocks.indexing import along, arange
from decomps.blocks.loops import State, doubling

Combine = Callable[[State, State], Sequence[Tensor]]


def scan(combine: Combine, tensors: Sequence[Tensor], dim: int) -> State:
    """The inclusive scan along `dim`, by an associative `combine(earlier, later)`."""
    if tensors[0].ndim == 0:
        return tuple(tensors)
    length = tensors[0].shape[dim]

    def by_slices(step: int, *state: Tensor) -> State:
        earlier, later = (
            tuple(t.narrow(dim, at, length - step) for t in state) for at in (0, step)
        )
        merged = zip(state, combine(earlier, later), strict=True)
        return tuple(torch.cat([t.narrow(dim, 0, step), new], dim) for t, new in merged)

    def by_gathers(step: Tensor, *state: Tensor) -> State:
        source = arange(state[0].shape[dim], step) - step
        earlier = tuple(t.index_select(dim, source.clamp(min=0)) for t in state)
        has_earlier = along(source >= 0, dim, state[0].ndim)
        merged = zip(state, combine(earlier, state), strict=True)
        return tuple(torch.where(has_earlier, new, t) for t, new in merged)

    return doubling(length, by_slices if isinstance(length, int) else by_gathers, tensors)
