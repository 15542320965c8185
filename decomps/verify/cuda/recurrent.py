"""cuDNN's recurrent layers, by torch's CPU kernels; and the fused cells."""

import concurrent.futures
from types import SimpleNamespace as Call
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from decomps.verify.cuda import cpu_kernel, to_opmath

aten = torch.ops.aten


def _in_dtype(like: Tensor, *values: Any) -> tuple[Any, ...]:
    return tree_map_only(Tensor, lambda t: t.to(like.dtype).contiguous(), values)


def _layers(call: Call, seed: Tensor, input: Tensor, states: Any, weights: Any) -> Any:
    """`seed` holds the bytes of the dropout's seed, or nothing."""
    kernel = (torch.rnn_relu, torch.rnn_tanh, torch.lstm, torch.gru)[call.mode]
    options = (call.weight_stride0 >= 4, call.num_layers, call.dropout, call.train)
    given = (states if len(states) == 2 else states[0], weights, *options, call.bidirectional)
    with torch.random.fork_rng([]), torch.backends.mkldnn.flags(False, allow_tf32=None):
        torch.default_generator.manual_seed(int.from_bytes(bytes(seed.tolist()), "little"))
        if call.batch_sizes:
            return kernel(input, torch.tensor(call.batch_sizes), *given)
        return kernel(input, *given, call.batch_first)


def _arguments(call: Call) -> Any:
    return to_opmath(
        (call.input, [t for t in (call.hx, call.cx) if t is not None], list(call.weight))
    )


def _time_first(call: Call, sequence: Tensor) -> Tensor:
    is_transposed = call.batch_first and not call.batch_sizes
    return sequence.transpose(0, 1).contiguous().transpose(0, 1) if is_transposed else sequence


@cpu_kernel("_cudnn_rnn")
def rnn(call: Call) -> tuple[Tensor, ...]:
    drops = call.train and call.dropout and call.num_layers > 1
    seed = torch.randint(256, (4 if drops else 0,), dtype=torch.uint8)
    output, hy, *cy = _in_dtype(call.input, *_layers(call, seed, *_arguments(call)))
    size = sum(weight.numel() for weight in call.weight)
    if call.weight_stride0 < 4:  # the buffer has room for the biases all the same
        size += 2 * len(call.hx) * len(call.weight[0])
    flat = output.new_zeros(size) if call.weight_buf is None else call.weight_buf
    return _time_first(call, output), hy, cy[0] if cy else hy.new_empty(0), seed, flat


def _gradients(call: Call) -> Any:
    leaves = tree_map_only(Tensor, lambda t: t.detach().clone().requires_grad_(), _arguments(call))
    outputs = _layers(call, call.reserve, *leaves)
    pairs = zip(outputs, to_opmath([call.grad_output, call.grad_hy, call.grad_cy]), strict=False)
    grads = [torch.zeros_like(t) if g is None else g.detach() for t, g in pairs]
    torch.autograd.backward(outputs, grads)
    return tree_map_only(Tensor, lambda leaf: leaf.grad, leaves)


@cpu_kernel("_cudnn_rnn_backward")
def rnn_backward(call: Call) -> tuple[Any, ...]:
    # Within a kernel autograd is off, but not in a new thread.
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        grads = thread.submit(_gradients, call).result()
    grad_input, states, weights = _in_dtype(call.input, *grads)
    return (
        _time_first(call, grad_input),
        *[*states, None][:2],
        weights if call.output_mask[3] else [],
    )


def _gates(gates: Tensor, bias: Tensor | None, count: int) -> tuple[Tensor, ...]:
    gates = to_opmath(gates) if bias is None else to_opmath(gates) + bias
    return gates.unflatten(1, (count, gates.shape[1] // count)).unbind(1)


@cpu_kernel("_thnn_fused_lstm_cell")
def lstm_cell(call: Call) -> tuple[Tensor, ...]:
    sides = (
        _gates(call.input_gates, call.input_bias, 4),
        _gates(call.hidden_gates, call.hidden_bias, 4),
    )
    activations = (torch.sigmoid, torch.sigmoid, torch.tanh, torch.sigmoid)
    gates = [activation(x + h) for activation, x, h in zip(activations, *sides, strict=True)]
    cy = gates[1] * call.cx + gates[0] * gates[2]
    return _in_dtype(call.cx, gates[3] * cy.tanh(), cy, torch.cat(gates, 1))


@cpu_kernel("_thnn_fused_lstm_cell_backward_impl")
def lstm_cell_backward(call: Call) -> tuple[Any, ...]:
    if call.grad_hy is None and call.grad_cy is None:
        return None, None, None
    input_gate, forget, new, output_gate = _gates(call.workspace, None, 4)
    grad_h, grad_c = (
        torch.zeros_like(new) if g is None else g for g in to_opmath([call.grad_hy, call.grad_cy])
    )
    tanh_c = to_opmath(call.cy).tanh()
    grad_c = grad_c + aten.tanh_backward(grad_h * output_gate, tanh_c)
    gates = torch.cat(
        [
            aten.sigmoid_backward(grad_c * new, input_gate),
            aten.sigmoid_backward(grad_c * call.cx, forget),
            aten.tanh_backward(grad_c * input_gate, new),
            aten.sigmoid_backward(grad_h * tanh_c, output_gate),
        ],
        1,
    )
    return _in_dtype(call.cx, gates, grad_c * forget, gates.sum(0) if call.has_bias else None)


@cpu_kernel("_thnn_fused_gru_cell")
def gru_cell(call: Call) -> tuple[Tensor, ...]:
    x, h = (
        _gates(call.input_gates, call.input_bias, 3),
        _gates(call.hidden_gates, call.hidden_bias, 3),
    )
    reset, update, old = (x[0] + h[0]).sigmoid(), (x[1] + h[1]).sigmoid(), to_opmath(call.hx)
    new = (x[2] + reset * h[2]).tanh()
    return _in_dtype(
        call.hx, new + update * (old - new), torch.cat([reset, update, new, old, h[2]], 1)
    )


@cpu_kernel("_thnn_fused_gru_cell_backward")
def gru_cell_backward(call: Call) -> tuple[Any, ...]:
    (reset, update, new, old, hidden), grad = (
        _gates(call.workspace, None, 5),
        to_opmath(call.grad_hy),
    )
    grad_new = aten.tanh_backward(grad * (1 - update), new)
    grad_reset = aten.sigmoid_backward(grad_new * hidden, reset)
    grad_update = aten.sigmoid_backward(grad * (old - new), update)
    sides = [torch.cat([grad_reset, grad_update, last], 1) for last in (grad_new, grad_new * reset)]
    biases = (side.sum(0) if call.has_bias else None for side in sides)
    return _in_dtype(call.grad_hy, *sides, grad * update, *biases)
