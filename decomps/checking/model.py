"""`decomps.check`."""

import contextlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor
from torch.export import ExportedProgram
from torch.utils._pytree import tree_map_only

from decomps.checking import loading
from decomps.checking.report import InputError, Report
from decomps.checking.running import ModelRun
from decomps.checking.table_check import TableCheck
from decomps.checking.target_check import TargetCheck
from decomps.checking.text import first_line
from decomps.checking.training_check import TrainingCheck, batches_for
from decomps.lowering import tables
from decomps.lowering.targets import TargetLike, find_target
from decomps.passes.legalize import devices
from decomps.runtimes.protocol import Runtime
from decomps.training.step import TrainingStep
from decomps.verify import reference
from decomps.verify.comparison import Results


def check(
    model: Callable[..., Any] | ExportedProgram | TrainingStep,
    inputs: Any = None,
    table: Mapping[Any, Callable[..., Any]] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    backward: bool | None = None,
    dynamic: bool = False,
    target: TargetLike | None = None,
    max_size: int | None = None,
    timeout: float = 600,
    steps: int | None = None,
) -> Report:
    """Run a step of `model` in eager and lowered with `table`, and report how they compare.

    `inputs` is a tuple of arguments, a dict of keyword arguments, or a single argument. The
    model, its gradients, the inputs and the random state are left as they were.

    With a `target`, the model is exported, lowered and run there, each run within `timeout`
    seconds. Gradients are checked by default only without a target.

    A `TrainingStep` takes `steps` steps beside eager, on its example batch, or on `inputs`: one
    batch, or an iterable of them.
    """
    if table is not None and target is not None:
        raise ValueError("give either a table or a target: a target has its own table")
    table = tables.table(target=target) if table is None else table
    if not isinstance(table, Mapping):
        raise TypeError(f"table must map ops to functions, got {type(table).__name__}")
    if isinstance(model, TrainingStep):
        if dynamic or backward is False:
            raise ValueError(
                "a training step has its own dynamic sizes, and always a backward pass"
            )
        backend = None if target is None else find_target(target)
        batches = batches_for(model, inputs, kwargs, steps)
        return TrainingCheck(model, table, backend, max_size, timeout).run(batches)
    if steps is not None:
        raise ValueError("steps is for what `training_step` returns")
    backward = target is None if backward is None else backward
    program = model if isinstance(model, ExportedProgram) else None
    report = Report()
    if program is not None:
        is_for_a_runtime = target is not None and isinstance(find_target(target), Runtime)
        if is_for_a_runtime or loading.lacks_its_device(program):
            program = devices.on_the_cpu(program)
            inputs, kwargs = tree_map_only(Tensor, Tensor.cpu, (inputs, kwargs))
        if names := loading.provide_stand_ins(program):
            report.notes.append(f"Only CUDA has {', '.join(names)}: a stand-in stood for eager.")
        model = program.module()
    model = getattr(model, "_orig_mod", model)  # what torch.compile has wrapped
    if not callable(model):
        raise TypeError(f"model must be a module or a function, got {type(model).__name__}")
    tables.apply_patches()
    step = ModelRun(
        model, *_arguments(model, inputs, dict(kwargs or {})), backward and target is None
    )
    eager = _run_eager(step, report)

    with reference.recording_doubts() as doubts:
        if target is None:
            TableCheck(step, table, dynamic, report).run(eager, program)
        else:
            inquiry = TargetCheck(find_target(target), table, report, max_size, timeout)
            inquiry.run(step, program, backward, dynamic)
    report.notes += [f"Not verified: {doubt}." for doubt in sorted(doubts)]
    return report


def _arguments(model: Any, inputs: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    if isinstance(inputs, tuple | list):
        return tuple(inputs), kwargs
    if isinstance(inputs, Mapping):
        with contextlib.suppress(TypeError):  # else the dict is the model's one argument
            inspect.signature(getattr(model, "forward", model)).bind(**inputs, **kwargs)
            return (), {**inputs, **kwargs}
    return (inputs,), kwargs


def _has_gradients(results: Results) -> bool:
    return any(name.startswith("gradient") for name in results)


def _run_eager(step: ModelRun, report: Report) -> Results:
    try:
        eager = step.in_eager()
    except Exception as error:
        raise InputError(f"the model refuses these inputs: {first_line(error)}") from error
    if not any(name.startswith("output") for name in eager) and not step.journal.written:
        raise InputError("the model returns no tensor or number, so there is nothing to compare")
    if step.backward and not _has_gradients(eager):
        step.differentiates_inputs = True
        try:
            eager = step.in_eager()
        except RuntimeError:
            step.differentiates_inputs = False
            eager = step.in_eager()
        if not _has_gradients(eager):
            report.notes.append("Nothing has a gradient, so only the forward pass was checked.")
    return eager
