"""The sign bit, which Core ATen cannot read. The sign of a NaN is lost: it counts as positive."""

import torch
from torch import Tensor


def is_negative(x: Tensor) -> Tensor:
    """True for -0.0 too."""
    return (x < 0) | (x.reciprocal() < 0) if x.is_floating_point() else x < 0


def with_sign_of(sign: Tensor, size: Tensor) -> Tensor:
    return torch.where(is_negative(sign), -size.abs(), size.abs())
