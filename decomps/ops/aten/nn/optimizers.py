"""The fused optimizers, and the ops of `GradScaler`.

A trace turns each in-place op into the form here, which returns every list that it would write to.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.core.registry import decomposition
from metas.checks import current_op

Tensors = Sequence[Tensor]
Lists = tuple[list[Tensor], ...]


def _number(value: Tensor | float, like: Tensor) -> Any:
    return value.reshape(()).to(like.dtype) if isinstance(value, Tensor) else value


def _each_weight(
    update: Callable[..., Tensors],
    lists: Sequence[Tensors],
    lr: Tensor | float,
    maximize: bool,
    grad_scale: Tensor | None = None,
    found_inf: Tensor | None = None,
) -> Lists:
    """`update(lr, weight, grad, *state)` gives the new weight, and the state that it changes.

    The gradient is stored unscaled. If `found_inf` is 1, nothing changes.
    """
    results: Lists = tuple([] for _ in current_op()._schema.returns)
    for i, (weight, grad) in enumerate(zip(*lists[:2], strict=True)):
        state = [each[i] if each else None for each in lists[2:]]
        unscaled = grad if grad_scale is None else grad / _number(grad_scale, grad)
        moved, *changed = update(
            _number(lr, weight), weight, -unscaled if maximize else unscaled, *state
        )
        new: list[Any] = [moved, unscaled, *changed, *state[len(changed) :]]
        for result, old, tensor in zip(results, [weight, grad, *state], new, strict=False):
            if old is not None:
                is_kept = None if found_inf is None else found_inf.reshape(()) == 1
                result.append(tensor if is_kept is None else torch.where(is_kept, old, tensor))
    return results


def _bias_correction(beta: float, step: Tensor) -> Tensor:
    """`1 - beta ** step`, which would cancel in float32."""
    return -torch.expm1(step * math.log(beta)) if beta > 0 else 1 - beta**step


@decomposition("aten._fused_adam", fixed={"is_decoupled": False})
@decomposition("aten._fused_adamw", fixed={"is_decoupled": True})
def adam(
    *lists: Tensors,
    is_decoupled: bool,
    beta1: float,
    beta2: float,
    weight_decay: float,
    eps: float,
    amsgrad: bool,
    **common: Any,
) -> Lists:
    """Adam or AdamW. The caller has already incremented `state_steps`."""

    def update(lr: Any, weight: Tensor, grad: Tensor, *state: Tensor) -> Tensors:
        mean, square, largest, step = state
        if weight_decay and is_decoupled:
            weight = weight * (1 - lr * weight_decay)
        elif weight_decay:
            grad = grad + weight * weight_decay
        mean = mean + (grad - mean) * (1 - beta1)
        square = square * beta2 + grad * grad * (1 - beta2)
        largest = torch.maximum(largest, square) if amsgrad else square
        first, second = (_bias_correction(beta, _number(step, weight)) for beta in (beta1, beta2))
        change = lr / first * mean / (largest.sqrt() / second.sqrt() + eps)
        return weight - change, mean, square, largest

    return _each_weight(update, lists, **common)


@decomposition("aten._fused_sgd")
def sgd(
    *lists: Tensors,
    weight_decay: float,
    momentum: float,
    dampening: float,
    nesterov: bool,
    is_first_step: bool,
    **common: Any,
) -> Lists:
    def update(lr: Any, weight: Tensor, grad: Tensor, velocity: Tensor) -> Tensors:
        grad = grad + weight * weight_decay if weight_decay else grad
        if momentum:
            velocity = grad if is_first_step else velocity * momentum + grad * (1 - dampening)
            grad = grad + velocity * momentum if nesterov else velocity
        return weight - grad * lr, velocity

    return _each_weight(update, lists, **common)


@decomposition("aten._fused_adagrad")
def adagrad(
    *lists: Tensors, lr_decay: float, weight_decay: float, eps: float, **common: Any
) -> Lists:
    def update(lr: Any, weight: Tensor, grad: Tensor, total: Tensor, step: Tensor) -> Tensors:
        grad = grad + weight * weight_decay if weight_decay else grad
        total, rate = total + grad * grad, lr / (1 + (_number(step, weight) - 1) * lr_decay)
        return weight - rate * grad / (total.sqrt() + eps), total

    return _each_weight(update, lists, **common)


@decomposition("aten._amp_foreach_non_finite_check_and_unscale")
def unscale(self: Tensors, found_inf: Tensor, inv_scale: Tensor) -> tuple[list[Tensor], Tensor]:
    """`found_inf` becomes 1 if any value was infinite or NaN, and else stays as it is."""
    for tensor in self:
        found_inf = found_inf.masked_fill((tensor.isnan() | tensor.isinf()).any(), 1)
    return [tensor * _number(inv_scale, tensor) for tensor in self], found_inf


@decomposition("aten._amp_update_scale")
def update_scale(
    self: Tensor,
    growth_tracker: Tensor,
    found_inf: Tensor,
    scale_growth_factor: float,
    scale_backoff_factor: float,
    growth_interval: int,
) -> tuple[Tensor, Tensor]:
    """Back off after an overflow; grow after enough steps without one, but never to infinity."""
    has_failed, streak = found_inf.reshape(()) != 0, growth_tracker + 1
    is_due, grown = streak.reshape(()) == growth_interval, self * scale_growth_factor
    scale = torch.where(is_due & ~(grown.isinf() | grown.isnan()), grown, self)
    scale = torch.where(has_failed, self * scale_backoff_factor, scale)
    return scale, streak.masked_fill(has_failed | is_due, 0)
