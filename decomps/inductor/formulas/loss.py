"""The backward of `nll_loss`."""

from typing import Any

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, trailing
from decomps.core.diagnostics import Declined
from decomps.inductor.codegen.lowerings.common import realized
from decomps.ops.aten.nn import loss
from metas.checks import guard_or_false

_EXACT_INTEGERS = 1 << 24


def nll_loss_backward(grad_output: Tensor, self: Tensor, *options: Any) -> Tensor:
    """The portable formula, with each sample's share computed once and classes as floats."""
    if not guard_or_false(self.ndim > 1 and self.shape[1] <= _EXACT_INTEGERS):
        raise Declined("float32 cannot tell the classes apart")
    scores, classes, grad = loss.target_gradients(grad_output, self, *options)
    every_class = trailing(realized(arange(scores.shape[1], self).float()), scores.ndim - 1)
    is_target = realized(classes.float())[:, None] == every_class
    return torch.where(is_target, realized(grad)[:, None], 0).view(self.shape)
