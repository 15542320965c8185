"""Regression and classification losses."""

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, require
from metas.compat import versions
from metas.compat.tracing import uses_decomps_table
from metas.outputs import on_cpu
from metas.registry import derivative, meta

NONE, MEAN, SUM = range(3)

_UNCHECKED = "accepts arguments that the kernel refuses"
_WRONG_GRADIENT = "wrong dtype and strides, and fails on an empty mean"


def _check_reduction(reduction: int) -> None:
    checks.one_of("reduction", reduction, (NONE, MEAN, SUM))


@meta("aten.mse_loss", replaces=_UNCHECKED)
def pointwise_loss(self: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    _check_reduction(reduction)
    checks.broadcast(self=self.shape, target=target.shape)
    losses = self * target
    checks.kernel_dtype("self and target", losses)
    return losses if reduction == NONE else losses.new_empty(())


@meta("aten.mse_loss_backward", "aten.smooth_l1_loss_backward", replaces=_WRONG_GRADIENT)
def pointwise_gradient(grad_output: Tensor, self: Tensor, target: Tensor, *_: float) -> Tensor:
    checks.dtype("self", self, checks.FLOATS)
    sizes = checks.broadcast(grad_output=grad_output.shape, self=self.shape, target=target.shape)
    if len(sizes) == self.ndim and checks.guard_or_false(self.numel() == math.prod(sizes)):
        return self.new_empty(sizes)
    return torch.empty_like(self * target * grad_output, dtype=self.dtype)


@meta("aten.smooth_l1_loss", replaces="accepts a negative beta")
def smooth_l1_loss(
    self: Tensor, target: Tensor, reduction: int = MEAN, beta: float = 1.0
) -> Tensor:
    require(beta >= 0, "beta must not be negative, got {}", beta)
    return pointwise_loss(self, target, reduction)


@meta("aten.huber_loss", replaces="promotes the dtype, where the kernel keeps that of self")
def huber_loss(self: Tensor, target: Tensor, reduction: int = MEAN, delta: float = 1.0) -> Tensor:
    require(delta > 0, "delta must be positive, got {}", delta)
    losses = pointwise_loss(self, target, reduction)
    checks.dtype("self", self, checks.FLOATS)
    if (
        reduction == NONE
        and self.ndim == losses.ndim
        and checks.guard_or_false(self.numel() == losses.numel())
    ):
        return torch.empty_like(self)
    return torch.empty_like(losses, dtype=self.dtype)


@meta("aten.huber_loss_backward", replaces=_WRONG_GRADIENT)
def huber_loss_backward(
    grad_output: Tensor, self: Tensor, target: Tensor, reduction: int, delta: float
) -> Tensor:
    if not versions.HUBER_BACKWARD_PROMOTES:
        checks.same_dtype(self=self, target=target, grad_output=grad_output)
    return pointwise_gradient(grad_output, self, target)


def _check_classes(self: Tensor, weight: Tensor | None, reduction: int) -> tuple[Size, ...]:
    """The checks that all forms of NLL share. Returns the shape of the loss."""
    _check_reduction(reduction)
    checks.kernel_dtype("self", self)
    checks.same_dtype(self=self, weight=weight)
    if weight is not None:
        classes = self.shape[min(1, self.ndim - 1)]
        text = "weight must hold one value for each of {} classes, got shape {}"
        require(weight.numel() == classes, text, classes, weight.shape)
    return (self.shape[0], *self.shape[2:]) if reduction == NONE and self.ndim > 1 else ()


def _check_nll(
    self: Tensor, target: Tensor, weight: Tensor | None, reduction: int
) -> tuple[Size, ...]:
    checks.rank("self", self, 1, 2)
    checks.rank("target", target, 0, 1)
    checks.dtype("target", target, (torch.int64, torch.uint8))
    if self.ndim == 2:
        checks.rank("target", target, 1, error=IndexError)
        checks.shape("target", target, self.shape[:1])
    elif target.ndim == 1:
        checks.shape("target", target, (1,), error=ValueError)
    return _check_classes(self, weight, reduction)


def _check_nll2d(
    self: Tensor, target: Tensor, weight: Tensor | None, reduction: int
) -> tuple[Size, ...]:
    checks.rank("self", self, 4)
    checks.shape("target", target, (self.shape[0], *self.shape[2:]))
    checks.dtype("target", target, (torch.int64,))
    return _check_classes(self, weight, reduction)


@meta("aten.nll_loss_forward", replaces="wrong for uint8 targets and 1-D inputs; " + _UNCHECKED)
def nll_loss_forward(
    self: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    if weight is not None:
        checks.rank("weight", weight, 0, 1)
    return self.new_empty(_check_nll(self, target, weight, reduction)), self.new_empty(())


@meta("aten.nll_loss2d_forward", replaces=_UNCHECKED)
def nll_loss2d_forward(
    self: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    return self.new_empty(_check_nll2d(self, target, weight, reduction)), self.new_empty(())


@meta("aten.nll_loss_backward", replaces=_UNCHECKED)
@meta("aten.nll_loss2d_backward", fixed={"is_map": True}, replaces=_UNCHECKED)
def nll_loss_backward(
    grad_output: Tensor, self: Tensor, target: Tensor, *options: Any, is_map: bool = False
) -> Tensor:
    weight, reduction, _, total_weight = options
    loss_shape = (_check_nll2d if is_map else _check_nll)(self, target, weight, reduction)
    checks.same_dtype(self=self, grad_output=grad_output)
    require(total_weight.numel() == 1, "total_weight must have one element")
    if loss_shape:
        checks.shape("grad_output", grad_output, loss_shape)
    else:
        checks.rank("grad_output", grad_output, 0, 1)
        require(grad_output.numel() == 1, "grad_output must have one element")
    return torch.empty_like(self) if is_map else self.new_empty(self.shape)


def _check_multilabel(self: Tensor, target: Tensor) -> None:
    checks.rank("self", self, 0, 1, 2)
    require(self.ndim == 0 or self.shape[-1] != 0, "self must have at least one class")
    checks.kernel_dtype("self", self, checks.FULL_FLOATS if on_cpu(self) else checks.FLOATS)
    checks.dtype("target", target, (torch.int64,))
    if self.ndim == 2 or target.ndim > 1:
        checks.shape("target", target, self.shape)
    require(target.numel() == self.numel(), "target must have the size of self")


@meta("aten.multilabel_margin_loss_forward", replaces="wrong shape for a single sample")
def multilabel_margin_loss(self: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    _check_multilabel(self, target)
    per_sample = reduction == NONE and self.ndim == 2
    return self.new_empty(self.shape[:1] if per_sample else ()), self.new_empty(target.shape)


@meta("aten.multilabel_margin_loss_backward")
def multilabel_margin_loss_backward(
    grad_output: Tensor, self: Tensor, target: Tensor, reduction: int, is_target: Tensor
) -> Tensor:
    _check_multilabel(self, target)
    return self.new_empty(self.shape)


@derivative(
    "aten.multilabel_margin_loss_forward",
    saves=("self", "target", "output"),
    when=lambda self, *_: self.ndim < 2 or uses_decomps_table(),
    replaces="counts the labels after the terminating -1; wrong shape for a single sample",
)
def multilabel_margin_gradient(grads: Sequence[Tensor], call: SimpleNamespace) -> dict[str, Tensor]:
    backward = torch.ops.aten.multilabel_margin_loss_backward
    is_target = call.output[1].detach()
    return {"self": backward(grads[0], call.self, call.target, call.reduction, is_target)}


@meta("aten.multi_margin_loss_backward")
def multi_margin_loss_backward(
    grad_output: Tensor,
    self: Tensor,
    target: Tensor,
    p: float,
    margin: float,
    weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    checks.one_of("p", p, (1, 2))
    checks.rank("self", self, 0, 1, 2)
    checks.dtype("target", target, (torch.int64,))
    return self.new_empty(self.shape)


@meta("aten.soft_margin_loss", replaces="promotes the dtype, where the kernel keeps that of self")
def soft_margin_loss(self: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    checks.shape("self", self, checks.broadcast(self=self.shape, target=target.shape))
    return torch.empty_like(self) if reduction == NONE else self.new_empty(())


@meta("aten.soft_margin_loss_backward", replaces="promotes the dtype")
def soft_margin_loss_backward(
    grad_output: Tensor, self: Tensor, target: Tensor, reduction: int
) -> Tensor:
    return torch.empty_like(target * self, dtype=self.dtype)
