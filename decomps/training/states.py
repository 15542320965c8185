"""Checking a state that comes from outside."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from decomps.training.errors import TrainingError, some_of


def _kind(dtype: torch.dtype) -> tuple[bool, bool]:
    return dtype.is_floating_point, dtype.is_complex


def checked_state(state: Mapping[str, Any], layout: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`state` in the order and the dtypes of `layout`. A target may have narrowed them."""
    if not isinstance(state, Mapping):
        raise TypeError(f"a state is a dict of tensors, got {type(state).__name__}")
    if missing := [name for name in layout if name not in state]:
        raise TrainingError(f"the state lacks {some_of(missing)}")
    if unknown := [str(name) for name in state if name not in layout]:
        raise TrainingError(f"the state has {some_of(unknown)}, which this step does not know")
    result = {}
    for name, like in layout.items():
        try:
            value = state[name] if isinstance(state[name], Tensor) else torch.tensor(state[name])
        except (TypeError, ValueError, RuntimeError) as error:
            kind = type(state[name]).__name__
            raise TrainingError(f"{name} must be a tensor or an array, got {kind}") from error
        if value.is_meta or value.layout != torch.strided:
            raise TrainingError(f"{name} must be a dense tensor that holds values")
        if like.is_complex() and value.is_floating_point() and value.shape == (*like.shape, 2):
            value = torch.view_as_complex(value.contiguous())  # as a runtime holds it
        if value.shape != like.shape:
            raise TrainingError(
                f"{name} must have the shape {list(like.shape)}, got {list(value.shape)}"
            )
        if _kind(value.dtype) != _kind(like.dtype):
            raise TrainingError(f"{name} must be {like.dtype}, got {value.dtype}")
        result[name] = value.detach().to(like.dtype)
    return result
