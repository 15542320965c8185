"""One step of each recurrent layer, and its derivative.

`gates` is `x W_ih^T + b_ih` and `hidden` is `h W_hh^T + b_hh`. The state is `h`, and for an LSTM
`h` and `c` side by side.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Pulled(NamedTuple):
    """The gradients of one step."""

    gates: Tensor
    hidden: Tensor
    state: Tensor | None = None
    """What does not pass through `hidden`."""
    unprojected: Tensor | None = None
    """No gradient, but the value that an LSTM's projection is applied to."""


class Cell(NamedTuple):
    gate_count: int
    advance: Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]
    pull: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor | None], Pulled]


def _tanh(gates: Tensor, hidden: Tensor, *_: object) -> Tensor:
    return torch.tanh(gates + hidden)


def _pull_tanh(grad: Tensor, gates: Tensor, hidden: Tensor, *_: object) -> Pulled:
    inner = grad * (1 - _tanh(gates, hidden).square())
    return Pulled(inner, inner)


def _relu(gates: Tensor, hidden: Tensor, *_: object) -> Tensor:
    return torch.relu(gates + hidden)


def _pull_relu(grad: Tensor, gates: Tensor, hidden: Tensor, *_: object) -> Pulled:
    inner = grad.masked_fill(gates + hidden <= 0, 0)
    return Pulled(inner, inner)


def _parts(joined: Tensor, count: int) -> list[Tensor]:
    size = joined.shape[-1] // count
    return [joined.narrow(-1, i * size, size) for i in range(count)]


def _gru_gates(gates: Tensor, hidden: Tensor) -> tuple[Tensor, ...]:
    (x_r, x_z, x_n), (h_r, h_z, h_n) = _parts(gates, 3), _parts(hidden, 3)
    reset = torch.sigmoid(x_r + h_r)
    return reset, torch.sigmoid(x_z + h_z), torch.tanh(x_n + reset * h_n), h_n


def _gru(gates: Tensor, hidden: Tensor, state: Tensor, _: object) -> Tensor:
    _reset, kept, new, _h_n = _gru_gates(gates, hidden)
    return new + kept * (state - new)


def _pull_gru(grad: Tensor, gates: Tensor, hidden: Tensor, state: Tensor, _: object) -> Pulled:
    reset, kept, new, h_n = _gru_gates(gates, hidden)
    d_new = grad * (1 - kept) * (1 - new.square())
    shared = d_new * h_n * reset * (1 - reset), grad * (state - new) * kept * (1 - kept)
    return Pulled(
        torch.cat([*shared, d_new], -1), torch.cat([*shared, d_new * reset], -1), grad * kept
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


def _pull_lstm(
    grad: Tensor, gates: Tensor, hidden: Tensor, state: Tensor, projection: Tensor | None
) -> Pulled:
    i, f, g, o, old, c = _lstm_gates(gates, hidden, state)
    (d_output, d_c), squashed = _h_and_c(grad, c), c.tanh()
    d_h = d_output if projection is None else d_output @ projection
    d_c = d_c + d_h * o * (1 - squashed.square())
    d_i, d_f = d_c * g * i * (1 - i), d_c * old * f * (1 - f)
    inner = torch.cat([d_i, d_f, d_c * i * (1 - g.square()), d_h * squashed * o * (1 - o)], -1)
    d_state = torch.cat([torch.zeros_like(d_output), d_c * f], -1)
    return Pulled(inner, inner, d_state, o * squashed)


CELLS = {
    "rnn_tanh": Cell(1, _tanh, _pull_tanh),
    "rnn_relu": Cell(1, _relu, _pull_relu),
    "gru": Cell(3, _gru, _pull_gru),
    "lstm": Cell(4, _lstm, _pull_lstm),
}
