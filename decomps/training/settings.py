"""The settings of an optimizer that are state, so that a scheduler can change them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from decomps.training.errors import TrainingError

SETTINGS = ("lr", "momentum", "betas", "weight_decay")


class UntraceableSettings(TrainingError):
    """The optimizer's step failed with tensors for its settings. It may work with numbers."""


def setting_name(group: int, setting: str) -> str:
    return f"optimizer.group{group}.{setting}"


def settings_of(group: Mapping[str, Any]) -> dict[str, float | list[float]]:
    """A momentum or a weight decay of 0 is left out, as the step then has no such term."""
    found: dict[str, float | list[float]] = {}
    for name in SETTINGS:
        value = group.get(name)
        numbers: Any = value if (is_list := isinstance(value, tuple | list)) else [value]
        if all(isinstance(each, int | float | Tensor) for each in numbers):
            floats = [float(each) for each in numbers]
            if name == "lr" or any(floats):
                found[name] = floats if is_list else floats[0]
    return found


def loaded_setting(old: Any, new: Tensor) -> Any:
    """`new` in the form of `old`. An unchanged number keeps the digits that float32 lacks."""
    if isinstance(old, tuple | list):
        return type(old)(map(loaded_setting, old, new))
    if isinstance(old, Tensor):
        return old.fill_(new)
    return old if torch.tensor(old, dtype=new.dtype) == new.cpu() else new.item()
