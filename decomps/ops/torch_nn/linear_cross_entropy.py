"""The cross entropy of a linear layer's logits, which are made a few rows at a time."""

import math
from types import SimpleNamespace as Call
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.data_dependent import outside, raise_if_any
from decomps.core.diagnostics import Declined
from decomps.core.registry import decomposition
from metas.checks import FLOATS
from metas.ops.torch_nn.linear_cross_entropy import (
    classes_and_weights,
    has_probabilities,
    losses_and_gradients,
)
from metas.registry import current_call


def _checked(args: tuple[Any, ...]) -> tuple[Call, Tensor, Tensor]:
    """The arguments by name, and each row's class and weight."""
    call = current_call(args, {})
    if has_probabilities(call.target):
        return call, *classes_and_weights(call, call.input.dtype)
    if call.target.dtype != torch.int64:
        raise Declined("there is no decomposition for targets that are not classes")
    is_outside = outside(call.target, call.linear_weight.shape[0])
    raise_if_any(is_outside & (call.target != call.ignore_index), "target out of range")
    return call, *classes_and_weights(call, call.input.dtype)


@decomposition("torch_nn._linear_cross_entropy_batch_chunked", dtypes=FLOATS)
def reduced(*args: Any) -> tuple[Tensor, ...]:
    """The weighted sum or mean of -log softmax(x W^T + b)[target], and its gradients in x, W, b.

    A mean without any weight is NaN, and so are its gradients.
    """
    call, classes, weights = _checked(args)
    total = weights.sum() if call.reduction == "mean" else weights.new_ones(())
    scale = torch.where(total == 0, math.nan, 1 / total)
    wanted = call.compute_input_grad, call.compute_linear_weight_grad, call.compute_linear_bias_grad
    losses, gradients = losses_and_gradients(call, classes, weights * scale, any(wanted))
    outputs = [
        gradients[i] if wanted[i] else losses.new_zeros([0] * rank)
        for i, rank in enumerate((2, 2, 1))
    ]
    return torch.where(total == 0, math.nan, losses.sum()), *outputs


@decomposition("torch_nn._linear_cross_entropy_batch_chunked_no_reduction", dtypes=FLOATS)
def for_each_row(*args: Any) -> Tensor:
    """-weight[target] log softmax(x W^T + b)[target], and 0 for an ignored row."""
    return losses_and_gradients(*_checked(args), with_gradients=False)[0]
