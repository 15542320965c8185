"""cuDNN's recurrent layers. cuDNN's reserve is opaque, so the backward runs the layers again."""

from types import SimpleNamespace as Call
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from decomps.blocks import loops, replayed_dropout
from decomps.blocks.indexing import pad
from decomps.core.diagnostics import Declined
from decomps.core.registry import decomposition
from metas.checks import guard_or_false
from metas.ops.aten.ctc import as_tensor
from metas.ops.aten.cuda.recurrent import MODES, flat_size
from metas.ops.aten.packing import Packing
from metas.ops.aten.recurrence import recurrence_gradients
from metas.registry import current_call

aten = torch.ops.aten
_KEY_BYTES = 6


def _has_dropout(call: Call) -> bool:
    return bool(call.train and call.dropout > 0 and call.num_layers > 1)


def _joined(h: Tensor, c: Tensor | None) -> Tensor:
    return h if c is None else torch.cat([h, c], -1)


class _Layers:
    """All steps of all layers, padded and with time first, and what their gradients need."""

    def __init__(self, call: Call, reserve: Tensor) -> None:
        self.call, self.directions = call, 1 + call.bidirectional
        self.packing = None
        if sizes := call.batch_sizes:
            self.packing = Packing(as_tensor(sizes, call.input), sizes[0], call.input)
        self.runs: list[Call] = []
        self.factors: list[Tensor] = []
        rows, firsts = self.padded(call.input), _joined(call.hx, call.cx)
        for layer in range(call.num_layers):
            if layer and _has_dropout(call):
                low, middle, high = reserve.int().view(3, 2).unbind()
                key, p = low + 256 * (middle + 256 * high), call.dropout
                self.factors.append(replayed_dropout.scaled_mask(key, rows.shape, p, rows, layer))
                rows = rows * self.factors[-1]
            for i in self.runs_of(layer):
                self.runs.append(self._run(i, rows, firsts[i]))
            outputs = [self.in_run_order(i, self.runs[i].output) for i in self.runs_of(layer)]
            rows = torch.cat([each.narrow(-1, 0, call.hx.shape[-1]) for each in outputs], -1)
        self.output = rows

    def runs_of(self, layer: int) -> range:
        return range(layer * self.directions, (layer + 1) * self.directions)

    def in_run_order(self, run: int, sequence: Tensor) -> Tensor:
        return sequence.flip(0) if run % self.directions else sequence

    def padded(self, rows: Tensor) -> Tensor:
        if self.packing:
            return self.packing.padded(rows)
        return rows.transpose(0, 1) if self.call.batch_first else rows

    def restored(self, rows: Tensor) -> Tensor:
        return self.packing.packed(rows) if self.packing else self.padded(rows)

    def _run(self, i: int, rows: Tensor, first: Tensor) -> Call:
        count = self.call.weight_stride0
        w_ih, w_hh, *rest = self.call.weight[i * count : (i + 1) * count]
        b_ih, b_hh = rest[:2] if len(rest) >= 2 else (None, None)
        rows = self.in_run_order(i, rows)
        arguments = {
            "cell": MODES[self.call.mode],
            "gates": F.linear(rows, w_ih, b_ih),
            "first": first,
            "weight": w_hh,
            "bias": b_hh,
            "projection": rest[-1] if len(rest) % 2 else None,
            "active": self.in_run_order(i, self.packing.active) if self.packing else None,
        }
        output = torch.ops.metas.recurrence(*arguments.values())
        return Call(**arguments, output=output, rows=rows, input_weight=w_ih)

    def split(self, states: Tensor) -> tuple[Tensor, Tensor]:
        width = self.call.hx.shape[-1]
        return states.narrow(-1, 0, width), states.narrow(-1, width, states.shape[-1] - width)


def _decline_unless_lowerable(call: Call, partner: Any, must_match_partner: bool) -> None:
    sizes = call.batch_sizes
    loops.decline_unless_loopable(len(sizes) if sizes else call.input.shape[call.batch_first])
    if must_match_partner:
        replayed_dropout.decline_if_kept(partner)


@decomposition("aten._cudnn_rnn")
def rnn(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """The layers one after another. The reserve holds the key of the dropout between them."""
    call = current_call(args, kwargs)
    # The backward's kernel would read a reserve that is not there.
    _decline_unless_lowerable(call, aten._cudnn_rnn_backward.default, must_match_partner=call.train)
    input = call.input
    reserve = (
        replayed_dropout.random_integers(_KEY_BYTES, 8, input)
        if _has_dropout(call)
        else input.new_empty(0)
    )
    layers = _Layers(call, reserve)
    hy, cy = layers.split(torch.stack([run.output[-1] for run in layers.runs]))
    flat = input.new_zeros(flat_size(call)) if call.weight_buf is None else call.weight_buf
    return (
        layers.restored(layers.output),
        hy,
        cy.flatten() if call.cx is None else cy,
        reserve,
        flat,
    )


def _direction_backward(run: Call, grad: Tensor, grad_last: Tensor) -> tuple[Any, ...]:
    """For one direction of a layer: the gradients of its input, first state and weights."""
    grad = pad(grad, -1, 0, grad_last.shape[-1] - grad.shape[-1])
    is_last = torch.arange(grad.shape[0], device=grad.device) == grad.shape[0] - 1
    with torch.no_grad():
        found: Any = recurrence_gradients(
            grad + torch.where(is_last[:, None, None], grad_last, 0), run
        )
    gates = found["gates"]
    weights = [gates.flatten(0, 1).t() @ run.rows.flatten(0, 1), found["weight"]]
    weights += [] if run.bias is None else [gates.sum((0, 1)), found["bias"]]
    weights += [] if run.projection is None else [found["projection"]]
    return gates @ run.input_weight, found["first"], weights


@decomposition("aten._cudnn_rnn_backward")
def rnn_backward(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """Back through the layers, and within each back through time."""
    call = current_call(args, kwargs)
    _decline_unless_lowerable(call, aten._cudnn_rnn.default, must_match_partner=_has_dropout(call))
    if _has_dropout(call) and not guard_or_false(call.reserve.numel() == _KEY_BYTES):
        raise Declined("the forward pass ran on its kernel, whose dropout is another")
    layers = _Layers(call, call.reserve)
    pairs = ((call.grad_hy, call.hx), (call.grad_cy, call.cx))
    lasts = [torch.zeros_like(t) if g is None else g for g, t in pairs if t is not None]
    grad_lasts = torch.cat(lasts, -1)
    given = call.grad_output
    grad = torch.zeros_like(layers.output) if given is None else layers.padded(given)
    firsts, weights, width = {}, {}, call.hx.shape[-1]
    for layer in reversed(range(call.num_layers)):
        below = []
        for side, i in enumerate(layers.runs_of(layer)):
            own = layers.in_run_order(i, grad.narrow(-1, side * width, width))
            rows, firsts[i], weights[i] = _direction_backward(layers.runs[i], own, grad_lasts[i])
            below.append(layers.in_run_order(i, rows))
        grad = sum(below[1:], below[0])
        grad = grad * layers.factors[layer - 1] if layer and layers.factors else grad
    grad_hx, grad_cx = layers.split(torch.stack([firsts[i] for i in sorted(firsts)]))
    listed = [each for i in sorted(weights) for each in weights[i] if call.output_mask[3]]
    return layers.restored(grad), grad_hx, None if call.cx is None else grad_cx, listed
