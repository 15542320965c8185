"""cuDNN's recurrent layers, and the fused cells."""

from collections.abc import Sequence
from types import SimpleNamespace as Call
from typing import Any

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.ops.aten.recurrent_cells import CELLS
from metas.outputs import empty_in_order
from metas.registry import current_call, meta, validates

MODES = ("rnn_relu", "rnn_tanh", "lstm", "gru")


def weight_shapes(call: Call, has_biases: bool) -> list[tuple[Size, ...]]:
    directions, width = 1 + call.bidirectional, call.proj_size or call.hidden_size
    rows = CELLS[MODES[call.mode]].gate_count * call.hidden_size
    shapes: list[tuple[Size, ...]] = []
    for i in range(call.num_layers * directions):
        shapes += [(rows, call.input.shape[-1] if i < directions else directions * width)]
        shapes += [(rows, width), *[(rows,)] * (2 * has_biases)]
        shapes += [(width, call.hidden_size)] * bool(call.proj_size)
    return shapes


def _output(call: Call) -> Tensor:
    """The kernel works with time first, and transposes its result."""
    shape = (*call.input.shape[:-1], (1 + call.bidirectional) * call.hx.shape[-1])
    is_transposed = call.batch_first and not call.batch_sizes
    return empty_in_order(call.input, shape, (1, 0, 2) if is_transposed else range(len(shape)))


@validates("aten._cudnn_rnn", "aten._cudnn_rnn_backward")
def check_layers(call: Call) -> None:
    input, sizes = call.input, call.batch_sizes
    checks.one_of("mode", call.mode, range(len(MODES)))
    checks.kernel_dtype("input", input)
    checks.rank("input", input, 2 if sizes else 3)
    require(not sizes or sum(sizes) == input.shape[0], "batch_sizes must add up to the rows")
    require(bool(sizes) or input.shape[call.batch_first] > 0, "the sequence must not be empty")
    require((call.cx is not None) == (MODES[call.mode] == "lstm"), "an LSTM alone takes cx")
    batch = sizes[0] if sizes else input.shape[1 - call.batch_first]
    leading = (call.num_layers * (1 + call.bidirectional), batch)
    checks.shape("hx", call.hx, (*leading, call.proj_size or call.hidden_size))
    if call.cx is not None:
        checks.shape("cx", call.cx, (*leading, call.hidden_size))
    shapes = weight_shapes(call, has_biases=call.weight_stride0 >= 4)
    require(len(call.weight) == len(shapes), "weight must hold {} tensors", len(shapes))
    for weight, shape in zip(call.weight, shapes, strict=True):
        checks.shape("weight", weight, shape)
        checks.same_dtype(input=input, weight=weight, hx=call.hx, cx=call.cx)
    for name, like in {
        "grad_output": _output(call),
        "grad_hy": call.hx,
        "grad_cy": call.cx,
    }.items():
        if (grad := getattr(call, name, None)) is not None and like is not None:
            checks.shape(name, grad, like.shape)
            checks.same_dtype(input=input, **{name: grad})


def flat_size(call: Call) -> Size:
    """The size of cuDNN's flat buffer of weights, which always has room for the biases."""
    return sum(s[0] * s[1] if len(s) == 2 else s[0] for s in weight_shapes(call, has_biases=True))


@meta("aten._cudnn_rnn", replaces="wrong strides with batch_first, and no buffer of weights")
def rnn(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """As in torch, the reserve is empty: only cuDNN knows its size."""
    call = current_call(args, kwargs)
    hy, cy = (call.hx.new_empty(0 if t is None else t.shape) for t in (call.hx, call.cx))
    flat = hy.new_empty(flat_size(call)) if call.weight_buf is None else call.weight_buf
    return _output(call), hy, cy, hy.new_empty(0, dtype=torch.uint8), flat


@meta("aten._cudnn_rnn_backward")
def rnn_backward(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    call = current_call(args, kwargs)
    require(call.train, "the backward needs train=True")
    checks.rank("reserve", call.reserve, 1)
    checks.dtype("reserve", call.reserve, (torch.uint8,))
    input, is_transposed = call.input, call.batch_first and not call.batch_sizes
    grad = empty_in_order(input, input.shape, (1, 0, 2) if is_transposed else range(input.ndim))
    states = (None if t is None else t.new_empty(t.shape) for t in (call.hx, call.cx))
    return grad, *states, [w.new_empty(w.shape) for w in call.weight if call.output_mask[3]]


def _check_rows(like: Tensor, widths: Sequence[int], **tensors: Tensor | None) -> None:
    """Each of `tensors` has the shape of `like`, but for a multiple of its width."""
    checks.rank("the state", like, 2)
    checks.kernel_dtype("the state", like)
    checks.same_dtype(state=like, **tensors)
    for (name, tensor), width in zip(tensors.items(), widths, strict=True):
        if tensor is not None:
            shape = (like.shape[0], width * like.shape[1])
            checks.shape(name, tensor, shape[1:] if name.endswith("bias") else shape)


@validates("aten._thnn_fused_lstm_cell", fixed={"state": "cx", "gates": 4})
@validates("aten._thnn_fused_gru_cell", fixed={"state": "hx", "gates": 3})
def check_cell(call: Call, state: str, gates: int) -> None:
    others = {name: tensor for name, tensor in vars(call).items() if name != state}
    _check_rows(getattr(call, state), [gates] * 4, **others)
    require((call.input_bias is None) == (call.hidden_bias is None), "give both biases or none")


@validates("aten._thnn_fused_lstm_cell_backward_impl")
def check_lstm_gradients(call: Call) -> None:
    named = {name: getattr(call, name) for name in ("grad_hy", "grad_cy", "cy", "workspace")}
    _check_rows(call.cx, [1, 1, 1, 4], **named)


@meta("aten._thnn_fused_lstm_cell", replaces="fails without biases")
def lstm_cell(input_gates: Tensor, hidden_gates: Tensor, cx: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return tuple(cx.new_empty(like.shape) for like in (cx, cx, input_gates))


@meta("aten._thnn_fused_gru_cell")
def gru_cell(input_gates: Tensor, hidden_gates: Tensor, hx: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return hx.new_empty(hx.shape), hx.new_empty(hx.shape[0], 5 * hx.shape[1])


@meta("aten._thnn_fused_gru_cell_backward")
def gru_cell_backward(grad_hy: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Any, ...]:
    _check_rows(grad_hy, [5], workspace=workspace)
    batch, width = grad_hy.shape
    gates = [grad_hy.new_empty(batch, 3 * width) for _ in range(2)]
    biases = [grad_hy.new_empty(3 * width) if has_bias else None for _ in range(2)]
    return *gates, grad_hy.new_empty(grad_hy.shape), *biases
