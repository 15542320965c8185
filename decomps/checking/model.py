"""`decomps.check`."""

import collections
import contextlib
import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import Node

from decomps.checking import scripts
from decomps.checking.blame import Audit
from decomps.checking.report import Leftover, Report
from decomps.checking.results import Results, differences
from decomps.checking.running import Compilation, Step
from decomps.checking.text import first_line
from decomps.core import selection
from decomps.core.entry import recording_declines
from decomps.core.graphs import op_nodes
from decomps.core.target import is_collective
from decomps.frontends import aot
from decomps.verify import comparison
from decomps.verify.calls import is_random, tensors_in


class InputError(ValueError):
    """The model does not run on the inputs even in eager, or returns nothing to compare."""


def check(
    model: Callable[..., Any] | ExportedProgram,
    inputs: Any,
    table: Mapping[Any, Callable[..., Any]] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    backward: bool = True,
    dynamic: bool = False,
) -> Report:
    """Run a step of `model` in eager and lowered with `table`, and report how they compare.

    `inputs` is a tuple of arguments, a dict of keyword arguments, or a single argument. The
    model, its gradients, the inputs and the random state are left as they were.
    """
    model = model.module() if isinstance(model, ExportedProgram) else model
    model = getattr(model, "_orig_mod", model)  # what torch.compile has wrapped
    if not callable(model):
        raise TypeError(f"model must be a module or a function, got {type(model).__name__}")
    table = aot.table() if table is None else table
    if not isinstance(table, Mapping):
        raise TypeError(f"table must map ops to functions, got {type(table).__name__}")
    aot.apply_patches()
    step = Step(model, *_arguments(model, inputs, dict(kwargs or {})), backward)
    report = Report()
    eager = _run_eager(step, report)

    lowered = Compilation(step, table, dynamic)
    with recording_declines() as declined:
        got = _attempt(lowered, report)
    _list_ops(lowered, declined, report)

    audit = Audit(table)
    on_kernels = Compilation(step, {}, dynamic=False, around=lambda: audit)
    try:
        reference = on_kernels.run()
    except Exception as error:
        reference = None
        report.notes.append(f"Not every entry could be checked: {first_line(error)}")
    for op, fault in sorted(audit.faults.items(), key=lambda item: str(item[0])):
        report.faults[op] = f"{fault.call}: {fault.problem}"
        report.scripts[op] = scripts.script(fault, table[op])

    if got is not None and audit.random_entries:
        report.notes.append("Lowered random ops draw other numbers; values used their kernels.")
        certain = {op: entry for op, entry in table.items() if not is_random(op)}
        got = _attempt(Compilation(step, certain, dynamic), report)
    if got is not None:
        _compare(got, eager, reference, on_kernels, report)
    return report


def _arguments(model: Any, inputs: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    if isinstance(inputs, tuple | list):
        return tuple(inputs), kwargs
    if isinstance(inputs, Mapping):
        with contextlib.suppress(TypeError):  # else the dict is the model's one argument
            inspect.signature(getattr(model, "forward", model)).bind(**inputs, **kwargs)
            return (), {**inputs, **kwargs}
    return (inputs,), kwargs


def _run_eager(step: Step, report: Report) -> Results:
    try:
        eager = step.in_eager()
    except Exception as error:
        raise InputError(f"the model refuses these inputs: {first_line(error)}") from error
    if not any(name.startswith("output") for name in eager.values) and not step.journal.written:
        raise InputError("the model returns no tensor or number, so there is nothing to compare")
    if step.backward and not eager.gradients:
        step.differentiates_inputs = True
        try:
            eager = step.in_eager()
        except RuntimeError:
            step.differentiates_inputs = False
            eager = step.in_eager()
        if not eager.gradients:
            report.notes.append("Nothing has a gradient, so only the forward pass was checked.")
    return eager


def _attempt(compilation: Compilation, report: Report) -> Results | None:
    try:
        return compilation.run()
    except Exception as error:
        report.error = first_line(getattr(error, "inner_exception", error))
        return None


def _compare(
    got: Results, eager: Results, reference: Results | None, on_kernels: Compilation, report: Report
) -> None:
    nodes = [pair for _, graph in on_kernels.graphs for pair in op_nodes(graph)]
    tensors = tensors_in([eager.values, [node.meta.get("val") for _, node in nodes]])
    precision = comparison.coarsest(tensors)
    report.differences = differences(got, eager, precision)
    if not report.differences:
        return
    if (
        reference
        and any(is_random(op) for op, _ in nodes)
        and differences(reference, eager, precision)
    ):
        report.notes.append(
            "Tracing changes the random numbers; the unlowered trace stood for eager."
        )
        lost = {
            name: problem for name, problem in report.differences.items() if problem == "missing"
        }
        report.differences = differences(got, reference, precision) | lost
    elif not differences(got, on_kernels.step.in_eager(corrected=True), precision):
        report.notes.append("An eager kernel has a known fault here; the lowered result is right.")
        report.differences = {}


def _list_ops(lowered: Compilation, declined: dict[OpOverload, str], report: Report) -> None:
    if lowered.graph_break:
        report.notes.append(
            f"The graph breaks, and what lies between runs in eager: {lowered.graph_break}"
        )
    calls = collections.defaultdict(list)
    for phase, graph in lowered.graphs:
        for op, node in op_nodes(graph):
            calls[phase, op].append(node)
        report.has_loops |= any("while_loop" in name for name, _ in graph.named_modules())
    reasons = selection.why_left((op for _, op in calls), lowered.table, declined)
    for (phase, op), nodes in sorted(
        calls.items(), key=lambda c: (c[0][0] != "forward", str(c[0][1]))
    ):
        tally = report.collectives if is_collective(op) else report.ops
        tally[op] = tally.get(op, 0) + len(nodes)
        if reason := reasons.get(op):
            source = next(filter(None, map(_source_line, nodes)), None)
            report.leftovers.append(Leftover(op, phase, len(nodes), source, reason))


_FRAME = re.compile(r'File "(.+)", line (\d+)')
_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[1])


def _source_line(node: Node) -> str | None:
    """The innermost frame that is the user's, else the innermost of all."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [f for f in frames if not any(Path(f[0]).is_relative_to(root) for root in _LIBRARIES)]
    return ":".join((own or frames)[-1]) if frames else None
