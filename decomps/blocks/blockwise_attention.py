"""Attention in a loop over blocks of queries, so that no square of scores is ever held."""

import dataclasses

import torch
from torch import Tensor

from decomps.blocks.attention import Attention
from decomps.blocks.indexing import arange
from decomps.blocks.loops import State, Step, for_loop, may_loop
from decomps.core import context
from decomps.core.entry import current_options
from metas.checks import Size, guard_or_false, upper_bound

_BLOCK = 128
_LONG = 1024


def _is_long(size: Size) -> bool:
    """By its bound, or else by its example. Reading either adds no guard."""
    if isinstance(size, int):
        return size >= _LONG
    return (upper_bound(size) or size.node.hint or 0) >= _LONG


def pays(query: Tensor, key: Tensor) -> bool:
    """Blocks slow a lone forward pass, and only a target tells that the backend has loops."""
    has_loops = current_options().target is not None and may_loop()
    is_long = _is_long(query.shape[2]) and _is_long(key.shape[2])
    return has_loops and is_long and context.current().may_train


def _places(step: Step, like: Tensor) -> Tensor:
    return step * _BLOCK + arange(_BLOCK, like)


def _block_of(per_query: Tensor, places: Tensor, dim: int = 2) -> Tensor:
    """The last block repeats the last query."""
    return per_query.index_select(dim, places.clamp(max=per_query.shape[dim] - 1))


def _room_for(query: Tensor, *width: Size) -> Tensor:
    """Zeros for a result of each query, with the queries first and room for a last block."""
    return query.new_zeros(query.shape[2] + _BLOCK, *query.shape[:2], *width)


def _written(room: Tensor, places: Tensor, block: Tensor) -> Tensor:
    return room.index_put((places,), block.movedim(2, 0))


@dataclasses.dataclass(frozen=True)
class BlockwiseAttention:
    """As `Attention`, without dropout, and without the gradient of the scores."""

    query: Tensor
    key: Tensor
    value: Tensor
    scale: float | None = None
    bias: Tensor | None = None
    reach: Size | None = None
    """Query i sees the keys up to i + reach."""

    def _given(self) -> list[Tensor]:
        reach = self.query.new_full((), 0 if self.reach is None else self.reach, dtype=torch.int64)
        biases = [] if self.bias is None else [self.bias]
        return [self.query, self.key, self.value, reach, *biases]

    def _block(self, places: Tensor, *given: Tensor) -> Attention:
        query, key, value, reach, *biases = given
        bias = biases[0] if biases else None
        if bias is not None and bias.ndim > 1 and not guard_or_false(bias.shape[-2] == 1):
            bias = _block_of(bias, places, -2)
        hidden = None if self.reach is None else arange(key.shape[2], key) > places[:, None] + reach
        return Attention(_block_of(query, places), key, value, self.scale, bias, hidden)

    def _steps(self) -> Size:
        return (self.query.shape[2] + _BLOCK - 1) // _BLOCK

    def _per_query(self, room: Tensor) -> Tensor:
        return room[: self.query.shape[2]].movedim(0, 2)

    def forward(self, if_blind: float = 0) -> tuple[Tensor, Tensor]:
        def body(step: Step, output: Tensor, logsumexp: Tensor, *given: Tensor) -> State:
            places = _places(step, output)
            blocks = self._block(places, *given).forward(if_blind)
            return _written(output, places, blocks[0]), _written(logsumexp, places, blocks[1])

        rooms = _room_for(self.query, self.value.shape[3]), _room_for(self.query)
        output, logsumexp = for_loop(self._steps(), body, rooms, self._given())
        return self._per_query(output), self._per_query(logsumexp)

    def backward(self, grad: Tensor, out: Tensor, logsumexp: Tensor) -> tuple[Tensor, ...]:
        """The gradients of Q, K and V."""

        def body(
            step: Step, of_query: Tensor, of_key: Tensor, of_value: Tensor, *rest: Tensor
        ) -> State:
            places = _places(step, of_query)
            grad, out, logsumexp = (_block_of(each, places) for each in rest[:3])
            last = rest[0].shape[2] - 1
            grad = torch.where((places <= last)[:, None], grad, 0)
            new = self._block(places.clamp(max=last), *rest[3:]).backward(grad, out, logsumexp)
            return _written(of_query, places, new[0]), of_key + new[1], of_value + new[2]

        zeros = (each.new_zeros(each.shape) for each in (self.key, self.value))
        state = _room_for(self.query, self.query.shape[3]), *zeros
        final = for_loop(self._steps(), body, state, [grad, out, logsumexp, *self._given()])
        return self._per_query(final[0]), *final[1:]
