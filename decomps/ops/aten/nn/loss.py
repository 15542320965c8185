"""Regression and classification losses."""

from typing import Any

import torch
from torch import Tensor

from decomps.blocks.data_dependent import outside, raise_if_any
from decomps.blocks.delegating import UNCHECKED, call_torch_decomposition
from decomps.blocks.indexing import arange, or_spare, take, take_rows, trailing
from decomps.blocks.precision import upcast
from decomps.core.registry import decomposition
from metas import checks
from metas.checks import FLOATS
from metas.ops.aten.loss import MEAN, NONE, SUM

_WRONG_GRADIENT = "wrong dtype and strides, and fails on an empty mean"
_LEAKS = "lets a NaN or an infinity reach the gradients of other classes"


def reduce_losses(losses: Tensor, reduction: int) -> Tensor:
    return losses if reduction == NONE else losses.sum() if reduction == SUM else losses.mean()


def _error(self: Tensor, target: Tensor) -> Tensor:
    common = torch.result_type(self, target)
    self, target = (t.to(common) if t.dtype == torch.bool else t for t in (self, target))
    return self - target


def _chain(slope: Tensor, grad_output: Tensor, self: Tensor, reduction: int) -> Tensor:
    """The kernels divide a mean by the size of `self`, even if `target` is larger."""
    return slope * (grad_output / self.numel() if reduction == MEAN else grad_output)


@decomposition("aten.mse_loss", replaces="accepts integers")
def mse_loss(self: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    """(x - y)^2."""
    error = _error(self, target)
    return reduce_losses(error * error, reduction)


@decomposition("aten.mse_loss_backward", replaces=_WRONG_GRADIENT)
def mse_loss_backward(grad_output: Tensor, self: Tensor, target: Tensor, reduction: int) -> Tensor:
    """2 (x - y)."""
    return _chain(2 * _error(self, target), grad_output, self, reduction)


@decomposition(
    "aten.huber_loss", replaces="promotes the dtype, where the kernel keeps that of self"
)
def huber_loss(self: Tensor, target: Tensor, reduction: int = MEAN, delta: float = 1.0) -> Tensor:
    """e^2 / 2 where e = |x - y| < delta, and delta (e - delta / 2) beyond."""
    e = _error(self, target).abs()
    return reduce_losses(torch.where(e < delta, 0.5 * e * e, delta * (e - 0.5 * delta)), reduction)


@decomposition("aten.huber_loss_backward", replaces=_WRONG_GRADIENT)
def huber_loss_backward(
    grad_output: Tensor, self: Tensor, target: Tensor, reduction: int, delta: float
) -> Tensor:
    """x - y, clamped to [-delta, delta]."""
    return _chain(_error(self, target).clamp(-delta, delta), grad_output, self, reduction)


@decomposition("aten.smooth_l1_loss", replaces="accepts a negative beta")
def smooth_l1_loss(
    self: Tensor, target: Tensor, reduction: int = MEAN, beta: float = 1.0
) -> Tensor:
    """e^2 / (2 beta) where e = |x - y| < beta, and e - beta / 2 beyond."""
    e = _error(self, target).abs()
    return reduce_losses(torch.where(e < beta, 0.5 * e * e / beta, e - 0.5 * beta), reduction)


@decomposition("aten.smooth_l1_loss_backward", replaces=_WRONG_GRADIENT)
def smooth_l1_loss_backward(
    grad_output: Tensor, self: Tensor, target: Tensor, reduction: int, beta: float
) -> Tensor:
    """(x - y) / beta, clamped to [-1, 1]. With beta = 0, the kernel gives -1 where x = y."""
    error = _error(self, target)
    slope = torch.where(error <= -beta, -1, torch.where(error >= beta, 1, error / beta))
    return _chain(slope, grad_output, self, reduction)


def _classes(self: Tensor, target: Tensor, ignore_index: int) -> tuple[Tensor, Tensor, Tensor]:
    """The batched input, each sample's class (the spare slot if ignored), and which are used."""
    if self.ndim == 1:
        self, target = self[None], target.reshape(1)
    target = target.long()
    counted = target != ignore_index
    raise_if_any(counted & outside(target, self.shape[1]), "target out of range")
    return self, or_spare(target, counted, self.shape[1]), counted


@decomposition(
    "aten.nll_loss_forward",
    "aten.nll_loss2d_forward",
    replaces="accepts bad dtypes and weights, and fails on uint8 targets",
)
def nll_loss_forward(
    self: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignore_index: int
) -> tuple[Tensor, Tensor]:
    """-weight[t] x[t] for each counted sample; a mean divides by the sum of their weights."""
    scores, classes, counted = _classes(self, target, ignore_index)
    weights = counted.to(self.dtype) if weight is None else take_rows(weight.flatten(), classes)
    losses = 0 - take(scores, 1, classes[:, None]).squeeze(1) * weights
    if reduction == NONE and self.ndim > 1:
        return losses, self.new_zeros(())
    total_weight = weights.sum()
    return losses.sum() / total_weight if reduction == MEAN else losses.sum(), total_weight


def target_gradients(
    grad_output: Tensor,
    self: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignore_index: int,
    total_weight: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """The scores, each sample's class, and the gradient of that class's score."""
    scores, classes, _ = _classes(self, target, ignore_index)
    grad = -grad_output / total_weight.reshape(()) if reduction == MEAN else -grad_output
    grad = grad.expand(classes.shape)
    return scores, classes, grad if weight is None else grad * take_rows(weight.flatten(), classes)


@decomposition("aten.nll_loss_backward", "aten.nll_loss2d_backward", replaces=_LEAKS)
def nll_loss_backward(grad_output: Tensor, self: Tensor, *options: Any) -> Tensor:
    """-weight[t] at each counted sample's class, and exactly 0 elsewhere."""
    scores, classes, grad = target_gradients(grad_output, self, *options)
    is_target = classes[:, None] == trailing(arange(scores.shape[1], self), scores.ndim - 1)
    return torch.where(is_target, grad[:, None], 0).view(self.shape)


@decomposition(
    "aten.binary_cross_entropy",
    upcast=False,
    dtypes=FLOATS,
    replaces="accepts values outside [0, 1]",
)
def binary_cross_entropy(
    self: Tensor, target: Tensor, weight: Tensor | None = None, reduction: int = MEAN
) -> Tensor:
    """-y log x - (1 - y) log(1 - x), with each logarithm at least -100."""
    checks.same_dtype(self=self, target=target)
    x, y = upcast(self), upcast(target)
    for name, values in (("self", x), ("target", y)):
        raise_if_any(~((values >= 0) & (values <= 1)), f"{name} must lie in [0, 1]")
    losses = (y - 1) * (-x).log1p().clamp(min=-100) - y * x.log().clamp(min=-100)
    return reduce_losses(losses if weight is None else losses * weight, reduction)


@decomposition(
    "aten.binary_cross_entropy_backward", dtypes=FLOATS, replaces="another epsilon in float64"
)
def binary_cross_entropy_backward(
    grad_output: Tensor,
    self: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    """(x - y) / max(x (1 - x), 1e-12), with that bound rounded to float32."""
    grad = grad_output * (self - target) / ((1 - self) * self).clamp(min=9.999999960041972e-13)
    grad = grad if weight is None else grad * weight
    return grad / self.numel() if reduction == MEAN else grad


@decomposition(
    "aten.binary_cross_entropy_with_logits", dtypes=FLOATS, upcast=False, replaces=UNCHECKED
)
def binary_cross_entropy_with_logits(self: Tensor, target: Tensor, *options: Any) -> Tensor:
    """Torch's entry, for a self that expands to the target."""
    checks.shape("target", target, checks.broadcast(self=self.shape, target=target.shape))
    return call_torch_decomposition(self, target, *options)
