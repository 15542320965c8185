"""Entries against their kernels, on the arguments that reach them."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from decomps.core.tensors import tensors_in
from decomps.verify import comparison, reference
from decomps.verify.calls import Call, exact_copy
from decomps.verify.distributions import distribution_difference
from decomps.verify.layouts import form_difference
from decomps.verify.modes import OpMode
from decomps.verify.rounding import EAGER, Rounding
from metas.checks import HALVES
from metas.compat import dispatcher

Entry = Callable[..., Any]
_MOST_DRAWS = 200


def assert_entry_matches_kernel(op: OpOverload, entry: Entry, /, *args: Any, **kwargs: Any) -> None:
    """Assert that a table's `entry` for `op` gives what the kernel gives, in every output."""
    call = Call(op, args, kwargs)
    if problem := fault(call, entry):
        raise AssertionError(f"{call}: {problem}")


def _on_copies(call: Call) -> Call:
    return call.with_tensors([exact_copy(t) for t in call.tensors])


def named_outputs(call: Call, outputs: Any) -> dict[str, Any]:
    leaves = tree_leaves(reference.defined_part(call, outputs))
    return {f"output {i}": output for i, output in enumerate(leaves)}


def fault(call: Call, entry: Entry, within: Any = None) -> str | None:
    """What is wrong with `entry` on this call, if anything. It runs `within` a dispatch mode."""

    def run_entry(mode: Any = None) -> Any:
        copy = _on_copies(call)
        with mode or contextlib.nullcontext():
            return dispatcher.redispatch(entry, *copy.args, **copy.kwargs)

    def run_kernel(rounding: Rounding = EAGER) -> Any:
        return reference.run_kernel(_on_copies(call), rounding)

    if call.draws and "backward" in str(call.op):
        reference.note_unverified(
            f"{call.op} with dropout, as the kernel's mask is not the entry's"
        )
        return None
    with torch.random.fork_rng(enabled=call.draws):
        try:
            want = run_kernel()
        except NotImplementedError:  # there is no kernel to compare with
            return None
        try:
            got = run_entry(within)
        except Exception as error:
            return f"raises {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    if got is NotImplemented:
        return None
    if problem := _form_fault(tree_leaves(got), tree_leaves(want)):
        return problem
    if call.draws:
        return _dropout_fault(call, got) or distribution_difference(
            run_entry, run_kernel, _MOST_DRAWS
        )

    def expected(outputs: Any) -> dict[str, Any]:
        reference.align(call, outputs, got)
        named = named_outputs(call, outputs).items()
        return {name: t for name, t in named if not isinstance(t, Tensor) or t.numel()}

    precision = comparison.coarsest([*call.tensors, *tensors_in(want)])
    (problems,) = comparison.differences(
        [named_outputs(call, got)],
        expected(want),
        lambda rounding: expected(run_kernel(rounding)),
        precision,
        call.tensors,
    )
    for name, problem in problems.items():
        return type(problem)(f"{name}: {problem}")
    return _fault_in_float32(call, entry, within) if precision in HALVES else None


def _form_fault(got: list[Any], want: list[Any]) -> str | None:
    if len(got) != len(want):
        return f"{len(got)} outputs, where the kernel gives {len(want)}"
    for i, (g, w) in enumerate(zip(got, want, strict=True)):
        if isinstance(w, Tensor) and w.numel() and (problem := form_difference(g, w)):
            return f"output {i}: {problem}"
    return None


def _fault_in_float32(call: Call, entry: Entry, within: Any) -> str | None:
    """Rounding to 16 bits hides a formula that is off by a percent."""
    wide = call.widened(torch.float32)
    if comparison.coarsest(tensors_in(_result_or_none(wide))) != torch.float32:
        return None
    problem = fault(wide, entry, within)
    is_about_values = isinstance(problem, comparison.ValueDifference)
    return f"with the arguments in float32, {problem}" if is_about_values else None


def _result_or_none(call: Call) -> Any:
    with contextlib.suppress(RuntimeError):  # the op may be for 16 bits only
        return reference.run_kernel(_on_copies(call))


def _dropout_fault(call: Call, got: Any) -> str | None:
    """Dropout's output follows from its own mask."""
    if call.op is not torch.ops.aten.native_dropout.default or call.args[2] is False:
        return None
    (output, mask), (input, p) = got, call.args[:2]
    want = {"output 0": input * mask * (1 / (1 - p) if p < 1 else 0)}
    precision = comparison.coarsest([input])
    (problems,) = comparison.differences([{"output 0": output}], want, lambda _: {}, precision)
    return "; ".join(map(": ".join, problems.items())) or None


@dataclasses.dataclass(frozen=True)
class Fault:
    call: Call
    problem: str


class Audit(OpMode):
    """Checks each op's entry against its kernel, and goes on with the kernel's result.

    The ops that an entry calls are treated alike. So no fault travels: not to the ops downstream,
    nor to an entry that calls a faulty one.
    """

    def __init__(self, table: Mapping[Any, Any]) -> None:
        super().__init__()
        self.table = table
        self.faults: dict[OpOverload, Fault] = {}
        self.random_entries: set[OpOverload] = set()
        self._open: set[OpOverload] = set()

    def run_op(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        if op in self.table:
            self.judge(Call(op, args, kwargs))
        else:
            with self:  # a composite may reach ops that have entries
                if (result := op.decompose(*args, **kwargs)) is not NotImplemented:
                    return result
        return dispatcher.redispatch(op, *args, **kwargs)

    def judge(self, call: Call) -> None:
        op = call.op
        assert isinstance(op, OpOverload)
        if op in self._open or op in self.faults:
            return
        if call.draws and not dispatcher.is_composite(op):
            self.random_entries.add(op)
        self._open.add(op)
        try:
            if problem := fault(call, self.table[op], within=self):
                self.faults[op] = Fault(_on_copies(call), problem)
        finally:
            self._open.remove(op)
