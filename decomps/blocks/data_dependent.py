"""Checks and sizes that depend on the values in a tensor, and so wait until run time."""

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, raise_if_any
from metas.compat import tracing
from metas.compat.aot import LINALG_ERROR


def linalg_error_if_any(bad: Tensor, text: str) -> None:
    """As `raise_if_any`, with `torch.linalg.LinAlgError`."""
    raise_if_any(bad, text + LINALG_ERROR)


def outside(index: Tensor, size: Size) -> Tensor:
    return (index < 0) | (index >= size)


def require_in_range(name: str, index: Tensor, size: Size) -> None:
    raise_if_any(outside(index, size), f"{name} out of range")


def read_size(count: Tensor, most: Size | None = None) -> Size:
    """The value of a one-element tensor as a size: an unbacked symbol while tracing."""
    with tracing.allow_scalar_outputs(tracing.active_fake_mode()):
        size = torch.ops.aten._local_scalar_dense(count)
    checks.require(size >= 0, "a size must not be negative, got {}", size)
    if most is not None and (bound := checks.upper_bound(most)) is not None:
        if bound == 1 and isinstance(size, torch.SymInt):
            tracing.treat_as_size(size)
        checks.require(size <= bound, "a size must be at most {}, got {}", bound, size)
    return size
