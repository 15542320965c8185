"""Connectionist temporal classification."""

import itertools
from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from metas import checks
from metas.checks import require
from metas.ops.aten.loss import MEAN, SUM
from metas.outputs import unbacked_size
from metas.registry import composite, meta

Lengths: TypeAlias = Tensor | Sequence[int]
LENGTHS = ("input_lengths", "target_lengths")


def as_tensor(lengths: Lengths, like: Tensor) -> Tensor:
    """Lengths as an int64 vector, made with ops: a graph constant would not be functional."""
    if isinstance(lengths, Tensor):
        return lengths.flatten().to(like.device, torch.int64)
    runs = [(value, len(list(run))) for value, run in itertools.groupby(lengths)]
    return torch.cat([like.new_full((size,), value, dtype=torch.int64) for value, size in runs])


def check_arguments(
    log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths, blank: int
) -> None:
    require(log_probs.numel() > 0, "log_probs must not be empty")
    checks.kernel_dtype("log_probs", log_probs, checks.FULL_FLOATS)
    checks.rank("log_probs", log_probs, 3)
    checks.rank("targets", targets, 1, 2)
    checks.dtype("targets", targets, checks.INDICES)
    frames, batch, classes = log_probs.shape
    require(blank >= 0 and blank < classes, "blank must be in [0, {}), got {}", classes, blank)
    if targets.ndim == 2:
        checks.shape("targets", targets, (batch, targets.shape[1]))
    limits = (frames, targets.shape[-1])
    named = {"input_lengths": input_lengths, "target_lengths": target_lengths}
    for (name, lengths), limit in zip(named.items(), limits, strict=True):
        count = lengths.numel() if isinstance(lengths, Tensor) else len(lengths)
        require(count == batch, "{} must hold {} lengths, got {}", name, batch, count)
        if isinstance(lengths, Tensor):
            checks.dtype(name, lengths, checks.INTEGERS)
        else:
            require(min(lengths) >= 0, "{} must not be negative", name)
            require(max(lengths) <= limit, "{} must be at most {}", name, limit)
    if targets.ndim == 1 and not isinstance(target_lengths, Tensor):
        checks.shape("targets", targets, (sum(target_lengths),))


@meta("aten._ctc_loss.Tensor", any_device=LENGTHS)
@meta("aten._ctc_loss.default", replaces="fake tensors refuse it, and sizes are specialised")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    check_arguments(log_probs, targets, input_lengths, target_lengths, blank)
    frames, batch, _ = log_probs.shape
    if isinstance(target_lengths, Tensor):
        # Only the backward reads log_alpha, so its upper bound will do without a ShapeEnv.
        states = unbacked_size("the size of log_alpha", otherwise=2 * targets.shape[-1] + 1)
        require(states >= 1, "log_alpha has at least one state")
    else:
        states = 2 * max(target_lengths) + 1
    return log_probs.new_empty(batch), log_probs.new_empty((batch, frames, states))


@meta("aten._ctc_loss_backward", any_device=LENGTHS)
def ctc_loss_backward(
    grad: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    neg_log_likelihood: Tensor,
    log_alpha: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    check_arguments(log_probs, targets, input_lengths, target_lengths, blank)
    checks.same_dtype(log_probs=log_probs, grad=grad, neg_log_likelihood=neg_log_likelihood)
    checks.shape("grad", grad, log_probs.shape[1:2])
    checks.shape("neg_log_likelihood", neg_log_likelihood, log_probs.shape[1:2])
    return log_probs.new_empty(log_probs.shape)


@composite("aten.ctc_loss", replaces="writes the lengths into a tensor that has no data")
def reduced_ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: int = MEAN,
    zero_infinity: bool = False,
) -> Tensor:
    is_batched = log_probs.ndim == 3
    batch = log_probs if is_batched else log_probs.unsqueeze(1)
    lengths = (input_lengths, target_lengths)
    labels = targets.dtype if targets.dtype in checks.INDICES else torch.int64
    targets = targets.to(batch.device, labels)
    loss = torch.ops.aten._ctc_loss(batch, targets, *lengths, blank, zero_infinity)[0]
    if zero_infinity:
        loss = torch.where(loss == torch.inf, 0, loss)
    if reduction == MEAN:
        return (loss / as_tensor(target_lengths, loss).clamp(min=1)).mean()
    if reduction == SUM:
        return loss.sum()
    return loss if is_batched else loss.squeeze(0)
