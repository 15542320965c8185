"""The optimizer's part of the state, and its step as a function of that state."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.optim import Optimizer

from decomps.training import optimizers
from decomps.training.errors import TrainingError, some_of
from decomps.training.optimizers import Slots
from decomps.training.scalars import TensorsForNumbers
from decomps.training.settings import UntraceableSettings, loaded_setting, setting_name, settings_of

State = dict[str, Tensor]
STARTED, _STEP = "optimizer.started", "optimizer.step"
_BRANCHING = (torch.optim.RAdam,)
"""These branch in Python on the step count, unless they are capturable."""


def _is_state(slot: str, value: Any) -> bool:
    return isinstance(value, Tensor) or (slot == "step" and isinstance(value, int | float))


def _same(one: Any, other: Any) -> bool:
    return one is other or (isinstance(one, int | float | str | tuple) and one == other)


class Update:
    def __init__(
        self, optimizer: Optimizer, parameters: Mapping[str, Tensor], rate_only: bool = False
    ) -> None:
        """With `rate_only`, the learning rate is the only setting that is state."""
        optimizers.require_traceable(optimizer)
        self.optimizer, self._kind = optimizer, type(optimizer).__name__
        names = {parameter: name for name, parameter in parameters.items()}
        given = [p for group in optimizer.param_groups for p in group["params"]]
        if foreign := [str(list(p.shape)) for p in given if p not in names]:
            advice = "make the optimizer from this model's parameters, after any copy or move"
            text = f"parameters that are not the model's, of the shapes {some_of(foreign)}"
            raise TrainingError(f"the optimizer has {text}: {advice}")
        self._groups = [
            [names[p] for p in group["params"] if p.requires_grad]
            for group in optimizer.param_groups
        ]
        self.trained = {name: parameters[name] for group in self._groups for name in group}
        is_wide = any(p.dtype.to_real() == torch.float64 for p in self.trained.values())
        self._dtype = torch.float64 if is_wide else torch.float32
        self._settings = [
            {k: v for k, v in settings_of(group).items() if k == "lr" or not rate_only}
            for group in optimizer.param_groups
        ]
        self.setting_names = [
            setting_name(i, k) for i, own in enumerate(self._settings) for k in own
        ]
        self._slots: dict[str, Slots] = {}
        self._unstarted: set[str] = set()
        """The parameters whose first step differs from the later ones, and is still to come."""
        self._sharing_count: set[str] = set()
        """The parameters that share one step count, so that bias corrections are computed once."""
        self.has_nesterov_momentum = any(group.get("nesterov") for group in optimizer.param_groups)
        self.with_sparse_gradients: set[str] = set()
        """Found by the trace. Eager's Nesterov step needs a sparse momentum for these."""

    def slot_name(self, parameter: str, slot: str) -> str:
        is_shared = slot == "step" and parameter in self._sharing_count
        return _STEP if is_shared else f"optimizer.{parameter}.{slot}"

    def initial_state(self) -> State:
        state = {}
        for i, (group, members) in enumerate(self._each_group()):
            for setting, value in self._settings[i].items():
                state[setting_name(i, setting)] = torch.tensor(value, dtype=self._dtype)
            for name in members:
                slots = self._first_slots(group, name)
                tensors = {k: torch.as_tensor(v) for k, v in slots.items() if _is_state(k, v)}
                state |= {self.slot_name(name, k): v for k, v in tensors.items()}
                # Tensors are noted by their dtype and device alone, to let their memory go.
                self._slots[name] = {
                    k: v.new_empty(0) if isinstance(v, Tensor) else v for k, v in slots.items()
                }
        state |= self._share_count(state)
        return state | ({STARTED: torch.tensor(0, dtype=torch.int32)} if self._unstarted else {})

    def _share_count(self, state: State) -> State:
        """Torch's optimizers add 1 to each count at each step. Other optimizers might not."""
        counts = {n: state[k] for n in self.trained if (k := self.slot_name(n, "step")) in state}
        if not counts or not type(self.optimizer).__module__.startswith("torch.optim."):
            return {}
        highest = max(counts.values(), key=float)
        self._sharing_count = {
            name for name, count in counts.items() if float(count) == float(highest)
        }
        return {_STEP: highest}

    def _each_group(self) -> list[tuple[dict[str, Any], list[str]]]:
        return list(zip(self.optimizer.param_groups, self._groups, strict=True))

    def _first_slots(self, group: dict[str, Any], name: str) -> Slots:
        slots = self.optimizer.state.get(self.trained[name], {})
        if any(value is not None for value in slots.values()):
            # SGD's momentum is as sparse as the gradients were.
            return {k: v.to_dense() if isinstance(v, Tensor) else v for k, v in slots.items()}
        try:
            slots, first_is_ordinary = optimizers.starting_slots(
                self.optimizer, group, self.trained[name]
            )
        except RuntimeError as error:
            raise TrainingError(f"{self._kind} cannot be traced: {error}") from error
        self._unstarted |= set() if first_is_ordinary else {name}
        return slots

    def __call__(self, state: State, parameters: State) -> State:
        """Steps those of `parameters` that have a `grad`, in place, and returns its own state."""
        unstarted = self._unstarted & {name for name, p in parameters.items() if p.grad is not None}
        if not unstarted:
            return self._step(state, parameters, set())
        before = {name: (p.clone(), p.grad) for name, p in parameters.items() if p.grad is not None}
        for name, (_, gradient) in before.items():
            parameters[name].grad = gradient.clone()
        first = self._step(state, parameters, unstarted)
        first |= {name: parameters[name].clone() for name in before}
        for name, (values, gradient) in before.items():
            parameters[name].copy_(values).grad = gradient
        later, is_started = self._step(state, parameters, set()), state[STARTED] > 0
        for name in before:
            parameters[name].copy_(parameters[name].where(is_started, first[name]))
        chosen = {
            k: v if v is first[k] else v.where(is_started, first[k]) for k, v in later.items()
        }
        return chosen | {STARTED: state[STARTED].clamp(min=1)}

    def _step(self, state: State, parameters: State, unstarted: set[str]) -> State:
        stepped = [name for name in self.trained if parameters[name].grad is not None]
        self._sharing_count.intersection_update(stepped)
        mode = TensorsForNumbers(self._dtype)

        def traced(group: int, setting: str, first: Any) -> Any:
            tensor = state[setting_name(group, setting)]
            if isinstance(first, list):
                return tuple(map(mode.setting, tensor, first))
            return tensor if setting == "lr" else mode.setting(tensor, first)

        groups = [
            optimizers.unfused_group(group, [parameters[name] for name in members])
            | {setting: traced(i, setting, first) for setting, first in self._settings[i].items()}
            | ({"capturable": True} if isinstance(self.optimizer, _BRANCHING) else {})
            for i, (group, members) in enumerate(self._each_group())
        ]
        slots = {
            parameters[name]: {
                k: state[self.slot_name(name, k)].clone() if _is_state(k, v) else v
                for k, v in self._slots[name].items()
            }
            for name in stepped
            if name not in unstarted
        }
        clone = optimizers.shallow_copy(self.optimizer, groups, slots)
        self._run(clone, mode)
        result = {name: state[name] for name in self.setting_names}
        for name in stepped:
            for slot, value in clone.state[parameters[name]].items():
                if isinstance(value, Tensor) and self.slot_name(name, slot) in state:
                    result[self.slot_name(name, slot)] = value.to(
                        state[self.slot_name(name, slot)].dtype
                    )
                elif not _same(value, self._slots[name].get(slot)):
                    raise self._untraceable_attribute(slot)
        return result

    def _run(self, clone: Optimizer, mode: TensorsForNumbers) -> None:
        homes = [vars(clone), *clone.param_groups]
        before = [dict(home) for home in homes]
        try:
            with mode:
                clone.step()
        except Exception as error:
            if any(own.keys() - {"lr"} for own in self._settings):
                raise UntraceableSettings(self._kind) from error
            if not isinstance(error, GuardOnDataDependentSymNode):
                raise
            cause = "its step turns a tensor into a Python number, or branches on one"
            raise TrainingError(f"{self._kind} cannot be traced: {cause}") from error
        for home, old in zip(homes, before, strict=True):
            for name, value in home.items():
                if not _same(value, old.get(name)) and not isinstance(value, bool):
                    raise self._untraceable_attribute(name)

    def _untraceable_attribute(self, name: str) -> TrainingError:
        cause = f"its step changes `{name}`, which is not a tensor in a parameter's state"
        return TrainingError(f"{self._kind} cannot be traced: {cause}")

    def load(self, state: State) -> None:
        """`state` is known to fit."""
        for i, (group, members) in enumerate(self._each_group()):
            for setting in self._settings[i]:
                group[setting] = loaded_setting(group[setting], state[setting_name(i, setting)])
            for name in members:
                if name in self._unstarted and not state.get(STARTED):
                    self.optimizer.state.pop(self.trained[name], None)
                elif any(self.slot_name(name, slot) in state for slot in self._slots[name]):
                    self.optimizer.state[self.trained[name]] = self._loaded(state, group, name)

    def _loaded(self, state: State, group: dict[str, Any], name: str) -> Slots:
        parameter, slots = self.trained[name], dict(self._slots[name])
        for slot, like in slots.items():
            value = state.get(self.slot_name(name, slot))
            if value is None or not isinstance(like, Tensor):
                slots[slot] = like if value is None else type(like)(value.item())
            elif group.get("nesterov") and name in self.with_sparse_gradients:
                slots[slot] = value.to(parameter.device, like.dtype, copy=True).to_sparse(1)
            elif value.ndim and value.shape == parameter.shape:
                # The fused kernels take for granted that the strides agree.
                slots[slot] = torch.empty_like(parameter, dtype=like.dtype).copy_(value)
            else:
                is_on_device = group.get("fused") or group.get("capturable")
                slots[slot] = value.to(parameter.device if is_on_device else like.device, copy=True)
        return slots
