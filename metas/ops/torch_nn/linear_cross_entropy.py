"""The cross entropy of a linear layer's logits, which are made a few rows at a time."""

import math
from collections.abc import Iterable
from types import SimpleNamespace as Call
from typing import Any

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, opmath_dtype, require
from metas.compat import versions
from metas.compat.tracing import uses_decomps_table
from metas.registry import derivative, validates

_MAX_CHUNKS = 8
"""Each chunk adds its own nodes to the graph."""


def has_probabilities(target: Tensor) -> bool:
    return versions.CHUNKED_LOSS_TAKES_PROBABILITIES and target.is_floating_point()


@validates("torch_nn._linear_cross_entropy_batch_chunked")
@validates("torch_nn._linear_cross_entropy_batch_chunked_no_reduction")
def check_operands(call: Call) -> None:
    smoothing = getattr(call, "label_smoothing", 0)
    require(smoothing <= 0, "label_smoothing must be 0", error=NotImplementedError)
    checks.rank("input", call.input, 2, error=ValueError)
    checks.rank("linear_weight", call.linear_weight, 2, error=ValueError)
    (rows, features), classes = call.input.shape, call.linear_weight.shape[0]
    checks.shape("linear_weight", call.linear_weight, (classes, features))
    if call.target.dtype == torch.int64:
        checks.shape("target", call.target, (rows,))
    elif has_probabilities(call.target):
        checks.shape("target", call.target, (rows, classes))
        checks.same_dtype(input=call.input, target=call.target)
    for name in ("linear_bias", "weight"):
        if (tensor := getattr(call, name)) is not None:
            checks.shape(name, tensor, (classes,))
    checks.same_dtype(input=call.input, linear_weight=call.linear_weight)
    widest = opmath_dtype(call.input.dtype)
    checks.one_of("acc_dtype", call.acc_dtype, (call.input.dtype, widest))
    require(call.acc_policy != "auto", "acc_policy must be resolved, got 'auto'")
    require(call.batch_chunk_size > 0, "batch_chunk_size must be positive", error=ValueError)


def classes_and_weights(call: Call, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """An ignored row has the class 0 and the weight 0. Soft targets include the class weights."""
    if has_probabilities(call.target):
        masses = (
            call.target.to(dtype) if call.weight is None else call.target * call.weight.to(dtype)
        )
        return masses, masses.new_ones(masses.shape[0])
    is_counted = call.target != call.ignore_index
    classes = torch.where(is_counted, call.target, 0)
    if call.weight is None:
        return classes, is_counted.to(dtype)
    return classes, torch.where(is_counted, call.weight.to(dtype).index_select(0, classes), 0)


def _chunks(size: Size, *per_row: Tensor) -> Iterable[tuple[Tensor, ...]]:
    """A symbolic number of rows makes one chunk."""
    count = per_row[0].shape[0]
    if not (isinstance(count, int) and isinstance(size, int) and count > size):
        return [per_row]
    size = max(size, math.ceil(count / _MAX_CHUNKS))
    return zip(*(each.split(size) for each in per_row), strict=True)


def _logits_gradient(log_probs: Tensor, targets: Tensor) -> Tensor:
    if has_probabilities(targets):
        return log_probs.exp() * targets.sum(1, keepdim=True) - targets
    one_hot = targets == torch.arange(log_probs.shape[1], device=targets.device)
    return log_probs.exp() - one_hot.to(log_probs.dtype)


def losses_and_gradients(
    call: Call, classes: Tensor, shares: Tensor, with_gradients: bool
) -> tuple[Tensor, list[Tensor]]:
    """-share log softmax(x W^T + b)[class] for each row, and their sum's gradients in x, W and b.

    The gradient of the logits is share (softmax - one-hot). All is in the dtype of `shares`.
    """
    input, weight = call.input.to(shares.dtype), call.linear_weight.to(shares.dtype)
    losses, by_rows, by_layer, soft = [], [], list[Tensor](), has_probabilities(classes)
    for rows, targets, share in _chunks(
        call.batch_chunk_size, input, classes if soft else classes[:, None], shares[:, None]
    ):
        logits = rows @ weight.T
        logits = logits if call.linear_bias is None else logits + call.linear_bias.to(rows.dtype)
        log_probs = logits.log_softmax(1)
        picked = (
            (log_probs * targets).sum(1, keepdim=True) if soft else log_probs.gather(1, targets)
        )
        losses.append(-picked * share)
        if with_gradients:
            grad = _logits_gradient(log_probs, targets) * share
            by_rows.append(grad @ weight)
            parts = [grad.T @ rows, grad.sum(0)]
            by_layer = list(map(torch.add, by_layer, parts)) if by_layer else parts
    return torch.cat(losses).squeeze(1), [torch.cat(by_rows), *by_layer] if with_gradients else []


def _has_constant_targets(input: Tensor, linear_weight: Tensor, target: Tensor, *_: Any) -> bool:
    is_constant = target.dtype == torch.int64 or (
        has_probabilities(target) and not target.requires_grad
    )
    return uses_decomps_table() and is_constant


@derivative(
    "torch_nn._linear_cross_entropy_batch_chunked_no_reduction",
    saves=["input", "linear_weight", "target", "linear_bias", "weight"],
    when=_has_constant_targets,
    replaces="fixes the number of rows, and traces every chunk",
)
def gradients_of_each_loss(grad: Tensor, call: Call) -> dict[str, Tensor]:
    classes, weights = classes_and_weights(call, opmath_dtype(grad.dtype))
    _, gradients = losses_and_gradients(call, classes, weights * grad, with_gradients=True)
    return dict(zip(("input", "linear_weight", "linear_bias"), gradients, strict=True))
