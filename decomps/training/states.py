"""Checking a state that comes from outside."""

import hashlib
import os
from collections.abc import Container, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from decomps.core.arrays import digest_of, to_tensor
from decomps.training.errors import TrainingError, some_of
from decomps.training.update import State


def _kind(dtype: torch.dtype) -> tuple[bool, bool]:
    return dtype.is_floating_point, dtype.is_complex


def fingerprint(frozen: Iterable[Tensor], trained: Iterable[str] = ()) -> str:
    """Tells models apart, though a checkpoint does not hold their frozen weights."""
    parts = sorted({*map(digest_of, frozen), *trained})
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]


def read_checkpoint(path: str | os.PathLike[str], model: str, known: Container[str]) -> State:
    """If the file names the fingerprint `model`, entries not `known` are other methods' state."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "pt") as file:
            about, names = file.metadata() or {}, file.keys()
            if (version := about.get("version", "1")) != "1":
                raise TrainingError(f"{path} has format version {version}: update torch-decomps")
            if model not in about.get("model", model).split():
                raise TrainingError(f"{path} is a checkpoint of another model")
            return {n: file.get_tensor(n) for n in names if n in known or "model" not in about}
    except SafetensorError as error:
        raise TrainingError(f"{path} is truncated or damaged: {error}") from error


def _as_tensor(value: Any) -> Tensor:
    value = value.to_host() if hasattr(value, "to_host") else value  # as IREE's arrays have
    if isinstance(value, Tensor) or not hasattr(value, "__array__"):
        return torch.as_tensor(value)
    return to_tensor(value.__array__().copy())


def checked_state(
    state: Mapping[str, Any], layout: Mapping[str, Tensor], defaults: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """`state` in the order and the dtypes of `layout`. A target may have narrowed them."""
    if not isinstance(state, Mapping):
        raise TypeError(f"a state is a dict of tensors, got {type(state).__name__}")
    state = {**defaults, **state}
    if missing := [name for name in layout if name not in state]:
        raise TrainingError(f"the state lacks {some_of(missing)}")
    if unknown := [str(name) for name in state if name not in layout]:
        raise TrainingError(f"the state has {some_of(unknown)}, which this step does not know")
    result = {}
    for name, like in layout.items():
        try:
            value = _as_tensor(state[name])
        except (AttributeError, TypeError, ValueError, RuntimeError) as error:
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
