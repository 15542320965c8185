"""cuDNN's connectionist temporal classification."""

import math

import torch
from torch import Tensor

from decomps.blocks.loops import decline_unless_loopable
from decomps.core.entry import decline_if_tracing_real_tensors
from decomps.core.registry import decomposition
from metas.ops.aten.ctc import Lengths

aten = torch.ops.aten


@decomposition("aten._cudnn_ctc_loss")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int,
    deterministic: bool,
    zero_infinity: bool,
) -> tuple[Tensor, Tensor]:
    """`_ctc_loss` of the log-softmax, and its gradient. An impossible target gets 0 in both."""
    if isinstance(target_lengths, Tensor):
        decline_if_tracing_real_tensors()
    decline_unless_loopable(log_probs.shape[0])
    problem = (
        log_probs.log_softmax(2),
        targets.to(log_probs.device),
        input_lengths,
        target_lengths,
    )
    loss, alpha = aten._ctc_loss(*problem, blank)
    gradient = aten._ctc_loss_backward(torch.ones_like(loss), *problem, loss, alpha, blank, True)
    return torch.where(loss == math.inf, 0, loss), gradient
