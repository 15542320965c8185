"""One step of each recurrent layer, and its derivative.

`gates` is `x W_ih^T + b_ih` and `hidden` is `h W_hh^T + b_hh`. The state is `h`, and for an LSTM
`h` and `c` side by side.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class StepGradients(NamedTuple):
    """The gradients of one step."""

    gates: Tensor
    hidden: Tensor
    state: Tensor | None = None
    """The part of the previous state's gradient that does not pass through `hidden`."""
    unprojected: Tensor | None = None
    """Not a gradient: the value that an LSTM's projection is applied to."""


class Cell(NamedTuple):
    gate_count: int
    forward_step: Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]
    backward_step: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor | None], StepGradients]


def _tanh(gates: Tensor, hidden: Tensor, *_: object) -> Tensor:
    return torch.tanh(gates + hidden)


def _tanh_backward(grad: Tensor, gates: Tensor, hidden: Tensor, *_: object) -> StepGradients:
    inner = grad * (1 - _tanh(gates, hidden).square())
    return StepGradients(inner, inner)


def _relu(gates: Tensor, hidden: Tensor, *_: object) -> Tensor:
    return torch.relu(gates + hidden)


def _relu_backward(grad: Tensor, gates: Tensor, hidden: Tensor, *_: object) -> StepGradients:
    inner = grad.masked_fill(gates + hidden <= 0, 0)
    return StepGradients(inner, inner)


def _parts(joined: Tensor, count: int) -> list[Tensor]:
    size = joined.shape[-1] // count
    return [joined.narrow(-1, i * size, size) for i in range(count)]


def _gru_gates(gates: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
    (x_r, x_z, x_n), (h_r, h_z, h_n) = _parts(gates, 3), _parts(hidden, 3)
    reset = torch.sigmoid(x_r + h_r)
    return reset, torch.sigmoid(x_z + h_z), torch.tanh(x_n + reset * h_n), h_n


def _gru(gates: Tensor, hidden: Tensor, state: Tensor, _: object) -> Tensor:
    _reset, update, new, _h_n = _gru_gates(gates, hidden)
    return new + update * (state - new)


def _gru_backward(
    grad: Tensor, gates: Tensor, hidden: Tensor, state: Tensor, _: object
) -> StepGradients:
    reset, update, new, h_n = _gru_gates(gates, hidden)
    d_new = grad * (1 - update) * (1 - new.square())
    shared = d_new * h_n * reset * (1 - reset), grad * (state - new) * update * (1 - update)
    return StepGradients(
        torch.cat([*shared, d_new], -1), torch.cat([*shared, d_new * reset], -1), grad * update
    )


def _h_and_c(state: Tensor, like_c: Tensor) -> tuple[Tensor, Tensor]:
    size = state.shape[-1] - like_c.shape[-1]
    return state.narrow(-1, 0, size), state.narrow(-1, size, like_c.shape[-1])


def _lstm_gates(gates: Tensor, hidden: Tensor, state: Tensor) -> tuple[Tensor, ...]:
    i, f, g, o = _parts(gates + hidden, 4)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    old = _h_and_c(state, i)[1]
    return i, f, g, o, old, f * old + i * g


def _lstm(gates: Tensor, hidden: Tensor, state: Tensor, projection: Tensor | None) -> Tensor:
    *_, o, _old, c = _lstm_gates(gates, hidden, state)
    h = o * c.tanh()
    return torch.cat([h if projection is None else h @ projection.t(), c], -1)


def _lstm_backward(
    grad: Tensor, gates: Tensor, hidden: Tensor, state: Tensor, projection: Tensor | None
) -> StepGradients:
    i, f, g, o, old, c = _lstm_gates(gates, hidden, state)
    (d_output, d_c), tanh_c = _h_and_c(grad, c), c.tanh()
    d_h = d_output if projection is None else d_output @ projection
    d_c = d_c + d_h * o * (1 - tanh_c.square())
    d_i, d_f = d_c * g * i * (1 - i), d_c * old * f * (1 - f)
    inner = torch.cat([d_i, d_f, d_c * i * (1 - g.square()), d_h * tanh_c * o * (1 - o)], -1)
    d_state = torch.cat([torch.zeros_like(d_output), d_c * f], -1)
    return StepGradients(inner, inner, d_state, o * tanh_c)


CELLS = {
    "rnn_tanh": Cell(1, _tanh, _tanh_backward),
    "rnn_relu": Cell(1, _relu, _relu_backward),
    "gru": Cell(3, _gru, _gru_backward),
    "lstm": Cell(4, _lstm, _lstm_backward),
}
