"""Recurrent layers. Torch replaces them with a Python formula before any table sees them."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from metas import checks
from metas.registry import composite

_FAULT = "leaves out the dropout between layers"
State = Tensor | Sequence[Tensor]


def _drops(*arguments: Any) -> bool:
    """The overloads end alike but for `batch_first`, and the weights come before all numbers."""
    _has_biases, num_layers, dropout, train, *_ = (
        each for each in arguments if isinstance(each, int | float)
    )
    return bool(train) and dropout > 0 and num_layers > 1


def _layers(hx: State, params: Sequence[Tensor], count: int) -> Iterator[tuple[State, Any]]:
    """The first state and the weights of each."""
    size = len(params) // count
    for i in range(count):
        own = hx.chunk(count)[i] if isinstance(hx, Tensor) else [h.chunk(count)[i] for h in hx]
        yield own, params[i * size : (i + 1) * size]


def _stacked(
    rows: Tensor, before: Any, layers: Iterator[Any], has_biases: bool, dropout: float, *after: bool
) -> tuple[Tensor, ...]:
    op, states = checks.current_op(), []
    for i, (hx, params) in enumerate(layers):
        rows = torch.dropout(rows, dropout, train=True) if i else rows
        rows, *last = op(rows, *before, hx, params, has_biases, 1, 0.0, True, *after)
        states.append(last)
    return rows, *map(torch.cat, zip(*states, strict=True))


@composite("aten.lstm.input", "aten.gru.input", when=_drops, replaces=_FAULT)
@composite("aten.rnn_tanh.input", "aten.rnn_relu.input", when=_drops, replaces=_FAULT)
def with_dropout(
    input: Tensor,
    hx: State,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Tensor, ...]:
    """One layer at a time. As in the kernel, the masks have time first."""
    rows, layers = input.transpose(0, 1) if batch_first else input, _layers(hx, params, num_layers)
    rows, *states = _stacked(rows, (), layers, has_biases, dropout, bidirectional, False)
    return rows.transpose(0, 1) if batch_first else rows, *states


@composite("aten.lstm.data", "aten.gru.data", when=_drops, replaces=_FAULT)
@composite("aten.rnn_tanh.data", "aten.rnn_relu.data", when=_drops, replaces=_FAULT)
def packed_with_dropout(
    data: Tensor,
    batch_sizes: Tensor,
    hx: State,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> tuple[Tensor, ...]:
    layers = _layers(hx, params, num_layers)
    return _stacked(data, (batch_sizes,), layers, has_biases, dropout, bidirectional)
