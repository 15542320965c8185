"""The reference for a training step: the user's own model and optimizer, stepping in eager."""

import collections
import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from decomps.checking.results import autograd_leaves
from decomps.core.snapshots import same_attributes, same_random_numbers
from decomps.training.rng import keyed_rng
from decomps.training.step import TrainingStep
from decomps.training.step_function import COUNT, KEY, StepFunction, sum_name
from decomps.training.swap_parameters import tensors_by_name
from decomps.training.update import STARTED, State
from metas.compat import dispatcher

Batch = tuple[Any, dict[str, Any]]


@contextlib.contextmanager
def _on_copies(step_function: StepFunction) -> Iterator[None]:
    """Whatever the block does to the model and the optimizer is undone."""
    model, optimizer = (
        step_function.objective.model,
        step_function.update and step_function.update.optimizer,
    )
    tensors = [(t, t.data, t.grad, t._version) for t in tensors_by_name(model).values()]
    attributes = dict(vars(optimizer)) if optimizer else {}
    try:
        for tensor, data, _, _ in tensors:
            tensor.data, tensor.grad = data.clone(), None
        if optimizer:
            optimizer.state = collections.defaultdict(dict)
            optimizer.param_groups = [
                {k: v.clone() if isinstance(v, Tensor) else v for k, v in group.items()}
                for group in optimizer.param_groups
            ]
        with same_attributes(model.modules()), same_random_numbers():
            for module, is_training in step_function.modes.items():
                module.training = is_training
            yield
    finally:
        for tensor, data, gradient, version in tensors:
            tensor.data, tensor.grad = data, gradient
            dispatcher.set_version_counter(tensor, version)
        if optimizer:
            vars(optimizer).clear()
            vars(optimizer).update(attributes)


def _size(tensor: Tensor) -> float:
    return float(tensor.norm()) / max(tensor.numel(), 1) ** 0.5


def _errors(parameters: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    source = torch.Generator().manual_seed(0)
    return {p: torch.randn(p.shape, generator=source).to(p.device) for p in parameters}


def _add_rounding_noise(errors: Mapping[Tensor, Tensor], noise: float) -> None:
    """A gradient that cancels is all rounding error, and Adam scales that up to a whole step."""
    dense = {p.grad: e for p, e in errors.items() if p.grad is not None and not p.grad.is_sparse}
    floor = noise * max(map(_size, dense), default=0)
    for gradient, error in dense.items():
        gradient += floor * (error if _size(gradient) < floor else error * (gradient != 0))


def _backward(loss: Tensor, trained: set[Tensor]) -> None:
    """A loss function may have parameters of its own, whose gradients must stay as they are."""
    others = {leaf: leaf.grad for leaf in autograd_leaves([loss]) if leaf not in trained}
    try:
        for leaf in others:
            leaf.grad = None
        loss.backward()
    finally:
        for leaf, gradient in others.items():
            leaf.grad = gradient


def _one_step(
    step_function: StepFunction, state: Mapping[str, Tensor], batch: Batch, noise: float
) -> State:
    model, trained = step_function.objective.model, step_function.trained()
    errors = _errors(trained.values()) if noise else {}
    with keyed_rng(state[KEY]) if KEY in state else contextlib.nullcontext():
        with torch.enable_grad():
            loss, outputs = step_function.objective(*batch)
            _backward(loss / step_function.accumulate, set(trained.values()))
        extra = [each.detach().clone() for each in tree_leaves(outputs) if isinstance(each, Tensor)]
        results = {"loss": loss.detach()} | {f"output {i}": t for i, t in enumerate(extra)}
        _add_rounding_noise(errors, noise)
        count = (int(state.get(COUNT, 0)) + 1) % step_function.accumulate
        if count == 0 and step_function.max_grad_norm is not None:
            torch.nn.utils.clip_grad_norm_(trained.values(), step_function.max_grad_norm)
        if count == 0 and step_function.update:
            step_function.update.optimizer.step()
            step_function.update.optimizer.zero_grad()
    found = tensors_by_name(model) | {COUNT: torch.tensor(count, dtype=torch.int32)}
    for name, p in trained.items():
        found[sum_name(name)] = torch.zeros_like(p) if p.grad is None else p.grad
        if update := step_function.update:
            slots = update.optimizer.state.get(p, {})
            found |= {update.slot_name(name, slot): value for slot, value in slots.items()}
        elif p.grad is not None:
            results[f"gradient of {name}"] = p.grad.to_dense()
    if KEY in state:
        found[KEY] = state[KEY] + torch.tensor([0, 1], dtype=torch.int32)
    if STARTED in state:
        found[STARTED] = state[STARTED].clamp(min=int(count == 0))
    new = {name: torch.as_tensor(found.get(name, old)) for name, old in state.items()}
    return results | {f"new {name}": t.detach().to_dense() for name, t in new.items()}


def eager_step(step: TrainingStep, batch: Batch, state: State, noise: float = 0) -> State:
    """The loss, the outputs, the gradients if they are asked for, and each `new NAME`.

    Random ops draw from the state's key. With `noise`, the gradients get errors of that size.
    """
    with _on_copies(step._step_function):
        step._put(state)
        copies = tree_map_only(Tensor, lambda t: t.detach().clone(), batch)
        return _one_step(step._step_function, state, copies, noise)
