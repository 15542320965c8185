"""Running the user's own optimizer on other tensors than its own."""

import collections
import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer, SparseAdam

from decomps.training.errors import TrainingError
from decomps.training.sparse_gradients import MaskedAdam

Slots = dict[str, Any]
"""What an optimizer keeps for one parameter."""


def require_traceable(optimizer: object) -> None:
    kind = type(optimizer).__name__
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"expected a torch.optim.Optimizer or None, got {kind}")
    if any(isinstance(value, Optimizer) for value in vars(optimizer).values()):
        raise TrainingError(
            f"{kind} cannot be traced, as it wraps another optimizer: pass that one"
        )
    closure = inspect.signature(type(optimizer).step).parameters.get("closure")
    if closure is not None and closure.default is closure.empty:
        cause = "it takes a closure, and decides as it goes how often to run the model"
        raise TrainingError(f"{kind} cannot be traced: {cause}")


def unfused_group(group: Mapping[str, Any], parameters: list[Tensor]) -> dict[str, Any]:
    """The foreach and fused forms compute what the plain one does, but take only numbers."""
    forms = {name: False for name in ("foreach", "fused", "capturable") if name in group}
    return {**group, **forms, "params": parameters}


def shallow_copy(
    optimizer: Optimizer, groups: list[dict[str, Any]], state: Mapping[Tensor, Slots]
) -> Optimizer:
    clone: Optimizer = object.__new__(
        MaskedAdam if type(optimizer) is SparseAdam else type(optimizer)
    )
    vars(clone).update(vars(optimizer))
    vars(clone).pop("step", None)  # a scheduler's wrapper, which would step the original
    clone.param_groups, clone.state = groups, collections.defaultdict(dict, state)
    return clone


class _FirstValues(dict[str, Any]):
    """Slots that remember what each was set to at first."""

    def __init__(self) -> None:
        super().__init__()
        self.first: Slots = {}

    def __setitem__(self, key: str, value: Any) -> None:
        if key not in self.first:
            self.first[key] = _copy(value)
        super().__setitem__(key, value)


def _copy(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, Tensor) else value


def _are_same(one: Any, other: Any) -> bool:
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        return one.equal(other) or bool(((one == other) | (one.isnan() & other.isnan())).all())
    return type(one) is type(other) and bool(one == other)


def starting_slots(
    optimizer: Optimizer, group: Mapping[str, Any], parameter: Tensor
) -> tuple[Slots, bool]:
    """Slots for a parameter that has none, and whether a step from them is the first step.

    Most optimizers fill their slots with constants and then take a step like any other. A trial
    with a random gradient tells whether this one does.
    """
    source = torch.Generator(parameter.device).manual_seed(0)
    gradient = torch.empty_like(parameter).uniform_(-1, 1, generator=source)

    def after_a_step(slots: Slots, gradient: Tensor) -> Slots:
        trial = torch.nn.Parameter(parameter.detach().clone())
        trial.grad = gradient.clone()
        # A rate that warms up from 0 would hide any difference in the parameter.
        settings = unfused_group(group, [trial]) | ({"lr": 1e-3} if group.get("lr") == 0 else {})
        clone = shallow_copy(optimizer, [settings], {trial: slots})
        with torch.no_grad():
            _without_hooks(clone)
        return {**clone.state[trial], "": trial.detach()}

    recorded = _FirstValues()
    first = after_a_step(recorded, gradient)
    slots = {name: recorded.first.get(name, value) for name, value in first.items() if name}
    for name, value in slots.items():
        # SGD sets its momentum only after the step.
        if (
            isinstance(value, Tensor)
            and value.ndim == parameter.ndim
            and _are_same(value, first[name])
        ):
            slots[name] = torch.zeros_like(value)
    later = after_a_step({name: _copy(value) for name, value in slots.items()}, gradient)
    first_is_ordinary = first.keys() == later.keys() and all(
        _are_same(first[k], later[k]) for k in first
    )
    return slots, first_is_ordinary


def _without_hooks(clone: Optimizer) -> None:
    """A hook may write to the model, which a trial must leave alone."""
    step: Any = type(clone).step
    (step.__wrapped__ if getattr(step, "hooked", False) else step)(clone)
