"""cuDNN's connectionist temporal classification."""

import torch
from torch import Tensor

from metas import checks
from metas.ops.aten.ctc import LENGTHS, Lengths, check_arguments
from metas.registry import meta


@meta("aten._cudnn_ctc_loss", any_device=("targets", *LENGTHS))
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int,
    deterministic: bool,
    zero_infinity: bool,
) -> tuple[Tensor, Tensor]:
    check_arguments(log_probs, targets, input_lengths, target_lengths, blank)
    checks.rank("targets", targets, 1)
    checks.dtype("targets", targets, (torch.int32,))
    checks.one_of("blank", blank, (0,))
    return log_probs.new_empty(log_probs.shape[1]), log_probs.new_empty(log_probs.shape)
