"""`decomps.training_step`."""

import math
import os
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.optim import Optimizer

from decomps.core.graphs import op_nodes
from decomps.core.inputs import as_arguments
from decomps.core.randomness import draws, is_random
from decomps.ir.signatures import record_updates
from decomps.lowering import tables
from decomps.lowering.targets import TargetLike
from decomps.training.errors import TrainingError
from decomps.training.objective import Objective
from decomps.training.observers import sized_observers
from decomps.training.settings import UntraceableSettings
from decomps.training.sparse_tensors import is_sparse
from decomps.training.states import checked_state, fingerprint, read_checkpoint
from decomps.training.step_function import COUNT, KEY, StepFunction, loaded_keys, sum_name
from decomps.training.swap_parameters import tensors_by_name
from decomps.training.tracing import export_step
from decomps.training.update import State, Update

if TYPE_CHECKING:
    from decomps.checking.report import Report


class TrainingStep:
    """What `training_step` returns."""

    def __init__(self, program: ExportedProgram, state: State, step_function: StepFunction) -> None:
        self.program = program
        """From (state, *inputs) to (loss, new state). It changes none of its arguments."""
        self.state = state
        """A copy of the model's and the optimizer's tensors, as exported or last loaded."""
        self._step_function = step_function
        self._layout = {name: tensor.to("meta") for name, tensor in state.items()}
        own = tensors_by_name(step_function.objective.model)
        self._first_shapes = {name: tensor.shape for name, tensor in own.items()}
        """Those of an observer that had not run differ from the state's."""

    def load(self, state: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        """Put a state into the model, the optimizer and `self.state`, or raise and change nothing.

        `state` holds tensors or arrays, or is a checkpoint's file. It may lack what never changes.
        """
        model = self._step_function.objective.model
        if isinstance(state, str | os.PathLike):
            state = read_checkpoint(state, self._fingerprint(), self._layout)
        elif isinstance(state, Mapping):  # a bundle's other methods may update further buffers
            unused = tensors_by_name(model).keys() - self._layout.keys()
            state = {name: value for name, value in state.items() if name not in unused}
        new = self._checked(state, self._unchanging())
        self._put(new)
        self.state = {
            name: new[name].to(old.device, copy=True).contiguous()
            for name, old in self.state.items()
        }
        if KEY in new:
            loaded_keys[model] = self.state[KEY].clone()

    def _unchanging(self) -> State:
        """The entries that a step gives back as they were, with their present values."""
        given = self.program.graph_signature.user_inputs
        new = self.program.graph_signature.user_outputs[1:]  # the loss comes first
        pairs = zip(self._layout, given, new, strict=False)
        own = tensors_by_name(self._step_function.objective.model)
        return {name: own.get(name, self.state[name]) for name, old, out in pairs if old == out}

    def _fingerprint(self) -> str:
        model, trained = self._step_function.objective.model, self._step_function.trained()
        return fingerprint([p for n, p in model.named_parameters() if n not in trained], trained)

    def _put(self, new: State) -> None:
        """`new` is known to fit."""
        step_function = self._step_function
        own = {k: v for k, v in tensors_by_name(step_function.objective.model).items() if k in new}
        for name, tensor in own.items():
            if tensor.shape not in (new[name].shape, self._first_shapes.get(name)):
                raise TrainingError(f"the model's {name} has changed its shape since the export")
        with torch.no_grad():
            for name, tensor in own.items():
                if tensor.shape != new[name].shape:
                    tensor.data = tensor.new_empty(new[name].shape)
                tensor.copy_(new[name])
            if step_function.update is not None:
                step_function.update.load(new)
            for name, parameter in step_function.trained().items():
                if (total := new.get(sum_name(name))) is not None:
                    parameter.grad = (
                        torch.empty_like(parameter).copy_(total) if new[COUNT] else None
                    )

    def save(
        self,
        folder: str | os.PathLike[str],
        target: TargetLike,
        max_size: int | None = None,
        **options: Any,
    ) -> "Report":
        """`decomps.save` for this step alone."""
        from decomps.saving import save  # it stands on this package

        return save(self, folder, target, max_size=max_size, **options)

    def _checked(self, state: Mapping[str, Any], defaults: State | None = None) -> State:
        return checked_state(state, self._layout, defaults or {})


def training_step(
    model: nn.Module,
    inputs: Any,
    optimizer: Optimizer | None = None,
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    loss: Callable[..., Tensor] | None = None,
    outputs: Callable[[Any], Any] | None = None,
    max_grad_norm: float | None = None,
    accumulate: int = 1,
) -> TrainingStep:
    """Forward pass, backward pass and update, as one program from a state to the next.

    `inputs` is a tuple of arguments or a dict of keyword arguments, and `dynamic_shapes` describes
    them as for `torch.export`. `loss(output, *targets)` takes the last inputs as its targets.
    `outputs(output)` picks what else the program returns. The gradients are clipped to
    `max_grad_norm`, and averaged over `accumulate` calls. Without an optimizer, the program
    returns (loss, state, gradients).

    The model, the optimizer and the random state are left as they were.
    """
    model = getattr(model, "_orig_mod", model)  # what torch.compile has wrapped
    _check_options(model, optimizer, max_grad_norm, accumulate)
    tables.apply_patches()
    objective = Objective(model, loss, outputs)
    modes = {module: module.training for module in model.modules()}
    args, keywords = as_arguments(inputs, kwargs)
    names = objective.input_names(args, keywords)

    def traced(rate_only: bool) -> tuple[ExportedProgram, State, StepFunction]:
        parameters = dict(model.named_parameters())
        update = None if optimizer is None else Update(optimizer, parameters, rate_only)
        function = StepFunction(objective, update, max_grad_norm, accumulate, modes)
        with sized_observers(model, objective, args, keywords):
            state = function.initial_state()
            return *export_step(function, state, args, keywords, names, dynamic_shapes), function

    try:
        program, state, step_function = traced(rate_only=False)
    except UntraceableSettings as error:
        program, state, step_function = traced(rate_only=True)
        text = "needs Python numbers for its settings, so all but the learning rate are fixed"
        warnings.warn(f"{error} {text}", stacklevel=2)
    for op, node in op_nodes(program.graph_module):
        if is_random(op) and draws(op, node.args, node.kwargs):
            raise TrainingError(f"{op} in a branch or a loop cannot draw from the key in the state")
    record_updates(program, {1 + i: i for i in range(len(state))})  # the loss comes first
    return TrainingStep(program, state, step_function)


def _check_options(model: Any, optimizer: Any, max_grad_norm: Any, accumulate: Any) -> None:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    if any(map(nn.parameter.is_lazy, tensors_by_name(model).values())):
        raise TrainingError("the model has lazy parameters: run it once first")
    if sparse := [name for name, p in model.named_parameters() if is_sparse(p)]:
        advice = "train the values, and build the sparse tensor of them in `forward`"
        raise TrainingError(f"the parameter {sparse[0]} is sparse: {advice}")
    if max_grad_norm is not None and not 0 < max_grad_norm <= math.inf:
        raise TrainingError(f"max_grad_norm must be positive, got {max_grad_norm}")
    if not isinstance(accumulate, int) or accumulate < 1:
        raise TrainingError(f"accumulate must be a positive integer, got {accumulate!r}")
    if accumulate > 1 and isinstance(optimizer, torch.optim.SparseAdam):
        raise TrainingError("SparseAdam cannot accumulate: the state keeps no rows between calls")
    if accumulate > 1 and optimizer is None:
        raise TrainingError("accumulate needs an optimizer: without one, add up the gradients")
