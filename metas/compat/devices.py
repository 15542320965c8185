"""The devices of fake tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor


def device_of(tensor: Tensor) -> torch.device:
    """While a Meta kernel runs, `device` says "meta" for every fake tensor."""
    return tensor.fake_device if isinstance(tensor, FakeTensor) else tensor.device


def refuse_mixed_fakes(op: OpOverload, tensors: Sequence[Tensor]) -> None:
    """By torch's own rule, whose exception Dynamo knows and whose options users may set."""
    if fakes := [t for t in tensors if isinstance(t, FakeTensor)]:
        FakeTensor._find_common_device(op, fakes)
