"""The fused steps of an LSTM and a GRU. The workspace has the kernel's layout."""

import torch
from torch import Tensor

from decomps.core.registry import decomposition

Optional = Tensor | None


def _parts(gates: Tensor, count: int, bias: Optional = None) -> list[Tensor]:
    gates, size = gates if bias is None else gates + bias, gates.shape[1] // count
    return [gates.narrow(1, i * size, size) for i in range(count)]


@decomposition("aten._thnn_fused_lstm_cell")
def lstm_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    cx: Tensor,
    input_bias: Optional = None,
    hidden_bias: Optional = None,
) -> tuple[Tensor, ...]:
    """c' = f c + i g, and h' = o tanh c'. The workspace holds i, f, g and o."""
    bias = None if input_bias is None or hidden_bias is None else input_bias + hidden_bias
    i, f, g, o = _parts(input_gates + hidden_gates, 4, bias)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    cy = f * cx + i * g
    return o * cy.tanh(), cy, torch.cat([i, f, g, o], 1)


@decomposition("aten._thnn_fused_lstm_cell_backward_impl")
def lstm_cell_backward(
    grad_hy: Optional, grad_cy: Optional, cx: Tensor, cy: Tensor, workspace: Tensor, has_bias: bool
) -> tuple[Optional, ...]:
    """The gradients of the gates before their activations, of c, and of the bias."""
    if grad_hy is None and grad_cy is None:
        return None, None, None
    d_h, d_c = (torch.zeros_like(cx) if grad is None else grad for grad in (grad_hy, grad_cy))
    (i, f, g, o), tanh_c = _parts(workspace, 4), cy.tanh()
    d_c = d_c + d_h * o * (1 - tanh_c * tanh_c)
    d_i, d_f = d_c * g * (1 - i) * i, d_c * cx * (1 - f) * f
    gates = torch.cat([d_i, d_f, d_c * i * (1 - g * g), d_h * tanh_c * (1 - o) * o], 1)
    return gates, d_c * f, gates.sum(0) if has_bias else None


@decomposition("aten._thnn_fused_gru_cell")
def gru_cell(
    input_gates: Tensor,
    hidden_gates: Tensor,
    hx: Tensor,
    input_bias: Optional = None,
    hidden_bias: Optional = None,
) -> tuple[Tensor, ...]:
    """h' = n + z (h - n), with n = tanh(x_n + r h_n). The workspace holds r, z, n, h and h_n."""
    x_r, x_z, x_n = _parts(input_gates, 3, input_bias)
    h_r, h_z, h_n = _parts(hidden_gates, 3, hidden_bias)
    r, z = (x_r + h_r).sigmoid(), (x_z + h_z).sigmoid()
    n = (x_n + r * h_n).tanh()
    return n + z * (hx - n), torch.cat([r, z, n, hx, h_n], 1)


@decomposition("aten._thnn_fused_gru_cell_backward")
def gru_cell_backward(grad_hy: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Optional, ...]:
    """The gradients of both sets of gates, of h, and of both biases."""
    r, z, n, h, h_n = _parts(workspace, 5)
    d_n = grad_hy * (1 - z) * (1 - n * n)
    shared = d_n * h_n * (1 - r) * r, grad_hy * (h - n) * (1 - z) * z
    gates = torch.cat([*shared, d_n], 1), torch.cat([*shared, d_n * r], 1)
    return *gates, grad_hy * z, *(each.sum(0) if has_bias else None for each in gates)
