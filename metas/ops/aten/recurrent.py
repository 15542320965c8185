"""Recurrent layers. Torch replaces them with a Python formula before any table sees them."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from metas import checks
from metas.autograd import needs_gradient
from metas.compat import dispatcher, tracing
from metas.ops.aten import recurrence
from metas.ops.aten.packing import Packing
from metas.registry import composite

_DENSE = "fixes the length, leaves out the dropout between layers, and may lack a backward"
_PACKED = "reads batch_sizes, and leaves out the dropout between layers"
State = Tensor | Sequence[Tensor]


def _takes_onednn(input: Tensor, hx: State) -> bool:
    return (
        not isinstance(hx, Tensor)
        and input.is_cpu
        and input.dtype in (torch.float32, torch.bfloat16)
        and hx[0].shape[-1] == hx[1].shape[-1]
    )


def _will_be_lowered() -> bool:
    return torch.ops.metas.recurrence.default in tracing.active_table()


def _stays_symbolic(length: checks.Size) -> bool:
    """Whether to emit `metas.recurrence`. If we can, unroll for a table that cannot lower it."""
    if isinstance(length, int) or length.node.expr.is_number:
        return False
    added_by_make_fx = (torch.ops.aten.sym_numel.default, torch.ops.aten.detach.default)
    is_other_table = any(op not in added_by_make_fx for op in tracing.active_table())
    can_be_lowered = (_will_be_lowered() or not is_other_table) and not dispatcher.is_transforming()
    return can_be_lowered or not length.node.has_hint()


def _torch_formula_fails(input: Tensor, hx: State, params: Sequence[Tensor], *options: Any) -> bool:
    _has_biases, num_layers, dropout, train, _bidirectional, batch_first = options
    if train and dropout > 0 and num_layers > 1:
        return True
    is_by_make_fx = tracing.is_bare_make_fx()
    if is_by_make_fx and not isinstance(input.shape[batch_first], int):
        return True
    if _takes_onednn(input, hx):
        if needs_gradient(input, hx, params) or is_by_make_fx or _will_be_lowered():
            return True
        if torch.backends.mkldnn.enabled and torch.backends.mkldnn.is_available():
            return False  # torch then emits one op for any length, but only for inference
    return _stays_symbolic(input.shape[batch_first])


def _autocast(input: Tensor, hx: State, params: Sequence[Tensor]) -> Any:
    """The fused kernels run wholly in the lower precision. Elsewhere only the products do."""
    device = input.device.type
    is_fused = input.is_cuda or _takes_onednn(input, hx)
    if not (is_fused and torch.is_autocast_enabled(device)) or input.dtype == torch.float64:
        return input, hx, params
    lower = torch.get_autocast_dtype(device)
    return torch.utils._pytree.tree_map(lambda t: t.to(lower), (input, hx, params))


def _direction(
    gates: Tensor, first: Tensor, *weights: Any, active: Tensor | None, reverse: bool
) -> tuple[Tensor, Tensor]:
    """The outputs of all steps, and the last state."""
    if reverse:
        gates, active = gates.flip(0), None if active is None else active.flip(0)
    run: Any = torch.ops.metas.recurrence if _stays_symbolic(gates.shape[0]) else recurrence.states
    states = run(checks.current_op()._opname, gates.to(first.dtype), first, *weights, active)
    outputs = states.narrow(-1, 0, weights[0].shape[1])
    return outputs.flip(0) if reverse else outputs, states[-1]


def _layers(
    rows: Tensor,
    packing: Packing | None,
    hx: State,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> tuple[Tensor, ...]:
    """As in the kernels, the masks of the dropout have time first, or are packed."""
    directions, parts = 1 + bidirectional, [hx] if isinstance(hx, Tensor) else hx
    count, batch = num_layers * directions, packing.batch if packing else rows.shape[1]
    for part in parts:
        checks.shape("hx", part, (count, batch, part.shape[-1]))
    firsts, size, lasts = torch.cat(list(parts), -1), len(params) // count, []
    for layer in range(num_layers):
        rows = torch.dropout(rows, dropout, train) if layer and dropout else rows
        outputs = []
        for i in range(layer * directions, (layer + 1) * directions):
            w_ih, w_hh, *rest = params[i * size : (i + 1) * size]
            b_ih, b_hh = rest[:2] if has_biases else (None, None)
            projection = rest[-1] if len(rest) % 2 else None
            gates = F.linear(rows, w_ih, b_ih)
            output, last = _direction(
                packing.padded(gates) if packing else gates,
                *(firsts[i], w_hh, b_hh, projection),
                active=packing.active if packing else None,
                reverse=i % directions == 1,
            )
            outputs.append(output)
            lasts.append(last)
        rows = torch.cat(outputs, -1)
        rows = packing.packed(rows) if packing else rows
    finals = torch.stack(lasts).split([part.shape[-1] for part in parts], -1)
    return rows, *(each.clone(memory_format=torch.contiguous_format) for each in finals)


@composite("aten.lstm.input", "aten.gru.input", when=_torch_formula_fails, replaces=_DENSE)
@composite("aten.rnn_tanh.input", "aten.rnn_relu.input", when=_torch_formula_fails, replaces=_DENSE)
def dense(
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
    checks.rank("input", input, 3)
    input, hx, params = _autocast(input, hx, params)
    rows = input.transpose(0, 1) if batch_first else input
    checks.require(rows.shape[0] > 0, "the sequence must not be empty")
    options = has_biases, num_layers, dropout, train, bidirectional
    rows, *finals = _layers(rows, None, hx, params, *options)
    return rows.transpose(0, 1) if batch_first else rows, *finals


@composite("aten.lstm.data", "aten.gru.data", replaces=_PACKED)
@composite("aten.rnn_tanh.data", "aten.rnn_relu.data", replaces=_PACKED)
def packed(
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
    checks.rank("data", data, 2)
    if data.is_cuda:
        data, hx, params = _autocast(data, hx, params)
    batch = (hx if isinstance(hx, Tensor) else hx[0]).shape[1]
    packing = Packing(batch_sizes, batch, data)
    options = has_biases, num_layers, dropout, train, bidirectional
    return _layers(data, packing, hx, params, *options)
