"""One step of training, as a function from a state and a batch to a loss and the next state."""

import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim import SparseAdam
from torch.utils._pytree import tree_map_only

from decomps.blocks import generator
from decomps.training.errors import TrainingError, some_of
from decomps.training.mutations import MutationTracker
from decomps.training.objective import Objective
from decomps.training.rng import keyed_rng
from decomps.training.swap_parameters import swapped_parameters, tensors_by_name
from decomps.training.tracing import end_phase
from decomps.training.update import State, Update

KEY = "random.key"
COUNT = "accumulated.count"
loaded_keys = weakref.WeakKeyDictionary[torch.nn.Module, Tensor]()
"""The key that was last loaded with each model's weights. A new step must not replay its draws."""


def sum_name(parameter: str) -> str:
    return f"accumulated.{parameter}.grad"


@dataclass(frozen=True)
class StepFunction:
    objective: Objective
    update: Update | None
    max_grad_norm: float | None
    accumulate: int
    modes: dict[torch.nn.Module, bool]
    """Which modules were in training mode at the export."""

    def trained(self) -> dict[str, Tensor]:
        if self.update is not None:
            return self.update.trained
        return {name: p for name, p in self.objective.model.named_parameters() if p.requires_grad}

    def initial_state(self) -> State:
        """Every tensor that a step may need. The trace tells which ones it does need."""
        key = generator.new_key(loaded_keys.get(self.objective.model))
        own = {KEY: key} | (self.update.initial_state() if self.update else {})
        if self.accumulate > 1:
            own[COUNT] = torch.tensor(0, dtype=torch.int32)
            own |= {sum_name(name): torch.zeros_like(p) for name, p in self.trained().items()}
        state = tensors_by_name(self.objective.model)
        if taken := state.keys() & own.keys():
            raise TrainingError(f"the model has {some_of(taken)}, a name that the state needs")
        for name in (state := state | own):
            state[name] = state[name].detach().clone(memory_format=torch.contiguous_format)
        return state

    def __call__(
        self, state: State, args: Any, kwargs: Any, tracker: MutationTracker
    ) -> tuple[Any, ...]:
        """It may write to `state`. The state that it returns has only what the step needs."""
        model, trained = self.objective.model, self.trained()
        persistent = model.state_dict(keep_vars=True).keys()
        tracks_rows = self.update is not None and isinstance(self.update.optimizer, SparseAdam)
        tracks = tracks_rows or (self.update is not None and self.update.has_nesterov_momentum)
        with (
            keyed_rng(state[KEY]) as rng,
            swapped_parameters(model, state, trained, tracker, tracks) as (own, lookups),
        ):
            with torch.enable_grad():
                loss, outputs = self.objective(args, kwargs)
                end_phase("forward")
                torch.autograd.backward(loss / self.accumulate if self.accumulate > 1 else loss)
                sparse = lookups.assign_gradients(tracks_rows)
                if self.update is not None:
                    self.update.with_sparse_gradients = {n for n in trained if own[n] in sparse}
                end_phase("backward")
            with torch.no_grad():
                outputs = tree_map_only(Tensor, torch.clone, outputs)  # it may be a parameter
                parameters = {name: own[name] for name in trained}
                new, rest = self._apply(state, parameters), []
                if self.update is None:
                    rest = [{name: p.grad for name, p in parameters.items() if p.grad is not None}]
            current = _model_tensors(model, own)
        kept = {
            name: tensor
            for name, tensor in current.items()
            if name in persistent or tensor is not own[name] or tracker.has_written(tensor)
        }
        new = kept | new | ({KEY: generator.next_key(state[KEY])} if rng.has_drawn else {})
        end_phase("update")
        return loss, new, *rest, *([outputs] if self.objective.outputs else [])

    def _apply(self, state: State, parameters: State) -> State:
        gradients = {name: p.grad for name, p in parameters.items() if p.grad is not None}
        if not gradients:
            raise TrainingError("the loss needs no gradient of any parameter that is trained")
        if self.accumulate == 1:
            return self._clip_and_step(state, parameters)
        sums = {name: state[sum_name(name)] + gradient for name, gradient in gradients.items()}
        before = {name: parameters[name].clone() for name in sums}
        for name, total in sums.items():
            parameters[name].grad = total.clone()
        stepped = self._clip_and_step(state, parameters)
        is_due = (count := state[COUNT] + 1) >= self.accumulate
        for name, values in before.items():
            parameters[name].copy_(parameters[name].where(is_due, values))
        new = {k: v if v is state[k] else v.where(is_due, state[k]) for k, v in stepped.items()}
        new |= {sum_name(name): total.masked_fill(is_due, 0) for name, total in sums.items()}
        return new | {COUNT: count.masked_fill(is_due, 0)}

    def _clip_and_step(self, state: State, parameters: State) -> State:
        if self.max_grad_norm is not None:
            torch.nn.utils.clip_grad_norm_(parameters.values(), self.max_grad_norm, foreach=False)
        return self.update(state, parameters) if self.update else {}


def _model_tensors(model: torch.nn.Module, given: State) -> State:
    """The model may have replaced a buffer instead of writing to it."""
    found = dict(model.named_parameters(remove_duplicate=False))
    found |= dict(model.named_buffers(remove_duplicate=False))  # type: ignore[arg-type]
    for name, old in given.items():
        new = found.get(name)
        if new is None or (new.shape, new.dtype) != (old.shape, old.dtype):
            raise TrainingError(f"a step changes the shape or the dtype of {name}")
    return {name: found[name] for name in given}
