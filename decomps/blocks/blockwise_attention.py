"""Attention in a loop over blocks of queries, so that the full matrix of scores is never held."""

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
    """Judged by the size's upper bound, or else by its hint. Reading either adds no guard."""
    if isinstance(size, int):
        return size >= _LONG
    return (upper_bound(size) or size.node.hint or 0) >= _LONG


def should_use_blocks(query: Tensor, key: Tensor) -> bool:
    """Blocks only help in training, and only a target shows that the backend has loops."""
    has_loops = current_options().target is not None and may_loop()
    is_long = _is_long(query.shape[2]) and _is_long(key.shape[2])
    return has_loops and is_long and context.current().may_train


def _query_indices(step: Step, like: Tensor) -> Tensor:
    return step * _BLOCK + arange(_BLOCK, like)


def _block_of(per_query: Tensor, places: Tensor, dim: int = 2) -> Tensor:
    """The last block repeats the last query."""
    return per_query.index_select(dim, places.clamp(max=per_query.shape[dim] - 1))


def _output_buffer(query: Tensor, *width: Size) -> Tensor:
    """Zeros for a result of each query, with the queries first and room for a last block."""
    return query.new_zeros(query.shape[2] + _BLOCK, *query.shape[:2], *width)


def _write_block(buffer: Tensor, places: Tensor, block: Tensor) -> Tensor:
    return buffer.index_put((places,), block.movedim(2, 0))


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
        masked = None if self.reach is None else arange(key.shape[2], key) > places[:, None] + reach
        return Attention(_block_of(query, places), key, value, self.scale, bias, masked)

    def _steps(self) -> Size:
        return (self.query.shape[2] + _BLOCK - 1) // _BLOCK

    def _per_query(self, buffer: Tensor) -> Tensor:
        return buffer[: self.query.shape[2]].movedim(0, 2)

    def forward(self, masked_logsumexp: float = 0) -> tuple[Tensor, Tensor]:
        def body(step: Step, output: Tensor, logsumexp: Tensor, *given: Tensor) -> State:
            places = _query_indices(step, output)
            blocks = self._block(places, *given).forward(masked_logsumexp)
            return _write_block(output, places, blocks[0]), _write_block(
                logsumexp, places, blocks[1]
            )

        buffers = _output_buffer(self.query, self.value.shape[3]), _output_buffer(self.query)
        output, logsumexp = for_loop(self._steps(), body, buffers, self._given())
        return self._per_query(output), self._per_query(logsumexp)

    def backward(self, grad: Tensor, out: Tensor, logsumexp: Tensor) -> tuple[Tensor, ...]:
        """The gradients of Q, K and V."""

        def body(
            step: Step, grad_query: Tensor, grad_key: Tensor, grad_value: Tensor, *rest: Tensor
        ) -> State:
            places = _query_indices(step, grad_query)
            grad, out, logsumexp = (_block_of(each, places) for each in rest[:3])
            last = rest[0].shape[2] - 1
            grad = torch.where((places <= last)[:, None], grad, 0)
            new = self._block(places.clamp(max=last), *rest[3:]).backward(grad, out, logsumexp)
            return _write_block(grad_query, places, new[0]), grad_key + new[1], grad_value + new[2]

        zeros = (each.new_zeros(each.shape) for each in (self.key, self.value))
        state = _output_buffer(self.query, self.query.shape[3]), *zeros
        final = for_loop(self._steps(), body, state, [grad, out, logsumexp, *self._given()])
        return self._per_query(final[0]), *final[1:]
