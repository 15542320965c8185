"""Margin losses."""

import torch
from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any, require_in_range
from decomps.blocks.indexing import along, arange, count, or_spare, reduce_into, take
from decomps.core.registry import decomposition
from decomps.ops.aten.nn.loss import reduce_losses
from metas.checks import FLOATS
from metas.ops.aten.loss import MEAN, NONE


def _rows(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim == 2 else tensor.reshape(1, tensor.numel())


def _per_row(grad_output: Tensor, rows: Tensor, reduction: int) -> Tensor:
    count = rows.numel() if reduction == MEAN else rows.shape[1]
    return grad_output.reshape(grad_output.numel(), 1) / count


def _label_margins(self: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's labels, which classes they name, and the hinge for each label and other class."""
    scores, target, classes = _rows(self), _rows(target), _rows(self).shape[1]
    raise_if_any((target < -1) | (target >= classes), "target out of range")
    is_label = (target < 0).cumsum(1) == 0
    labels = or_spare(target, is_label, classes)
    is_target = count(classes, labels) > 0
    margins = 1 - take(scores, 1, labels)[:, :, None] + scores[:, None]
    is_active = is_label[:, :, None] & ~is_target[:, None] & (margins > 0)
    return labels, is_target, torch.where(is_active, margins, 0)


@decomposition(
    "aten.multilabel_margin_loss_forward", replaces="counts labels after the terminating -1"
)
def multilabel_margin_loss(self: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    """The sum of max(0, 1 - x[label] + x[other]), over the number of classes."""
    _, is_target, hinges = _label_margins(self, target)
    losses = reduce_losses(hinges.sum((1, 2)) / hinges.shape[2], reduction)
    return losses.sum() if reduction == NONE and self.ndim < 2 else losses, is_target.view(
        target.shape
    )


@decomposition("aten.multilabel_margin_loss_backward")
def multilabel_margin_loss_backward(
    grad_output: Tensor, self: Tensor, target: Tensor, reduction: int, is_target: Tensor
) -> Tensor:
    """Each active hinge adds 1 for its other class, and -1 for its label."""
    labels, _, hinges = _label_margins(self, target)
    active = hinges > 0
    slopes = active.sum(1) - reduce_into(labels.shape[1], 1, labels, active.sum(2))
    return (slopes * _per_row(grad_output, labels, reduction)).view(self.shape)


@decomposition("aten.multi_margin_loss_backward", dtypes=FLOATS)
def multi_margin_loss_backward(
    grad_output: Tensor,
    self: Tensor,
    target: Tensor,
    p: float,
    margin: float,
    weight: Tensor | None = None,
    reduction: int = MEAN,
) -> Tensor:
    """The slope of max(0, margin - x[target] + x[other])^p; the target gets minus their sum."""
    scores = _rows(self)
    target = target.reshape(scores.shape[0], 1)
    require_in_range("target", target, scores.shape[1])
    is_target = along(arange(scores.shape[1], self), 1, 2) == target
    hinges = margin - scores.gather(1, target) + scores
    slopes = torch.where(
        (hinges > 0) & ~is_target, 2 * hinges if p == 2 else torch.ones_like(hinges), 0
    )
    slopes = slopes if weight is None else slopes * weight[target]
    slopes = torch.where(is_target, -slopes.sum(1, keepdim=True), slopes)
    return (slopes * _per_row(grad_output, scores, reduction)).view(self.shape)


_PROMOTES = "promotes the dtype, where the kernel keeps that of self"


@decomposition("aten.soft_margin_loss", dtypes=FLOATS, replaces=_PROMOTES)
def soft_margin_loss(self: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    """log(1 + exp(-x y))."""
    return reduce_losses((-self * target).exp().log1p(), reduction)


@decomposition("aten.soft_margin_loss_backward", dtypes=FLOATS, replaces=_PROMOTES)
def soft_margin_loss_backward(
    grad_output: Tensor, self: Tensor, target: Tensor, reduction: int
) -> Tensor:
    """-y sigmoid(-x y)."""
    grad = -target * (-self * target).sigmoid() * grad_output
    return grad / self.numel() if reduction == MEAN else grad
