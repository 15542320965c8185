"""The checks of a lowered call against eager: values, gradients, layouts, errors and graphs."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload, OpOverloadPacket
from torch.utils._pytree import tree_leaves

from decomps.core import registry, selection
from decomps.core.cotangents import gradients
from decomps.core.diagnostics import recording
from decomps.core.graphs import op_nodes
from decomps.core.options import is_core
from decomps.core.randomness import is_random
from decomps.core.tensors import tensors_in
from decomps.lowering import tables
from decomps.testing import tracing
from decomps.testing.modes import Lowered
from decomps.verify import comparison, reference
from decomps.verify.calls import Call, exact_copy, is_inexact
from decomps.verify.distributions import distribution_difference
from decomps.verify.entries import named_outputs
from decomps.verify.layouts import form_difference
from decomps.verify.rounding import EAGER, Rounding
from metas import schemas
from metas.compat import dispatcher
from metas.compat.tracing import comparing, using_table

Outcome = Literal["matched", "refused", "declined"]
GradientMask = tuple[bool, ...]
"""For each tensor of a call, whether it requires a gradient."""
_MOST_DRAWS = 12


class Step(NamedTuple):
    outputs: Any
    gradients: list[Tensor | None]


def _step(function: Callable[..., Any], inputs: Sequence[Tensor]) -> Step:
    outputs = function(*inputs)
    return Step(outputs, gradients(outputs, [t for t in inputs if t.requires_grad]))


def _copies(call: Call, requires_grad: GradientMask, on_write: bool = False) -> list[Tensor]:
    copies = [exact_copy(t) for t in call.tensors]
    if on_write:
        copies = [torch._lazy_clone(t) if t.layout == torch.strided else t for t in copies]
    return [t.requires_grad_(flag) for t, flag in zip(copies, requires_grad, strict=True)]


def _eager_step(
    call: Call, requires_grad: GradientMask, table: Mapping[Any, Any], rounding: Rounding = EAGER
) -> Step:
    # The reference is slow at copying. Other roundings need it to, as they perturb the copies.
    inputs = _copies(call, requires_grad) if rounding == EAGER else None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*an autograd kernel was not registered")
        with reference.corrected(rounding, table):
            return _step(call, inputs or _copies(call, requires_grad))


def _is_fbgemm(call: Call) -> bool:
    return getattr(call.op, "namespace", None) == "fbgemm"


def _differentiable(call: Call, eager: Callable[[GradientMask], Step]) -> GradientMask:
    """The inputs that eager has a gradient for."""

    @functools.cache
    def works(requires_grad: GradientMask) -> bool:
        try:
            return any(g is not None for g in eager(requires_grad).gradients)
        except (RuntimeError, IndexError):
            return False

    candidates = tuple(map(is_inexact, call.tensors))
    if not any(candidates) or works(candidates):
        return candidates
    places = range(len(candidates))
    return tuple(candidates[i] and works(tuple(i == j for j in places)) for i in places)


def _fail_on(problem: str | None, call: Call, subject: str) -> None:
    if problem:
        raise AssertionError(f"{call}: {subject}: {problem}")


@dataclasses.dataclass(frozen=True)
class Harness:
    """`assert_matches_eager` with options."""

    table: Mapping[Any, Callable[..., Any]] | None = None
    """The table to test. By default `decomps.table()`, with the op lowered even if it is core."""
    trace: bool = True
    """Also trace with symbolic sizes, and run those graphs. This takes most of the time."""
    gradients: bool = True
    """Also compare the gradients of every input that eager has one for."""

    @comparing()
    def check(self, op: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> Outcome:
        """Raise AssertionError unless the lowered call behaves as eager does; tell how it did."""
        call = Call(_resolve(op, args, kwargs), args, kwargs)
        given = self.table
        table = _table_for(call.op) if given is None else selection.with_late_entries(given)
        eager = functools.cache(lambda requires_grad: _eager_step(call, requires_grad, table))
        plain = (False,) * len(call.tensors)
        try:
            eager(plain)
        except Exception as error:
            # We serve dtypes that FBGEMM was not compiled for, float64 above all.
            lacks_dtype = isinstance(error, NotImplementedError) or "must be of type" in str(error)
            if not (_is_fbgemm(call) and lacks_dtype):
                _check_refusal(call, table, error)
            return "refused"
        requires_grad = _differentiable(call, eager) if self.gradients else plain
        compare = _Comparison(call, requires_grad, table, eager(requires_grad))

        with recording() as diagnostics, reference.recording_unverified() as unverified:
            declined = diagnostics.declined
            inputs = _copies(call, requires_grad, on_write=True)
            with enable_python_dispatcher(), Lowered(table) as mode:
                got = _step(call, inputs)
            compare.is_random = call.draws or any(map(is_random, mode.executed))
            compare.step(got, "")
            is_sparse = any(g is not None and g.is_sparse for g in got.gradients)
            if not declined and not is_sparse:
                _check_untouched(call, inputs)
                _check_core(call, (o for o in mode.executed if not _is_eager_only(o)))
            compare.meta()
            if compare.is_random:
                compare.distribution()
            if self.trace:
                inputs = _copies(call, requires_grad)
                traced = tracing.Traced(call, table)
                compare.step(_step(traced.run, inputs), "traced ")
                ops = [op for graph in traced.graphs for op, _ in op_nodes(graph)]
                _check_core(call, (op for op in ops if op not in declined and not is_sparse))
                _fail_on(traced.mutation(), call, "the graph is not functional")
                _fail_on(traced.specialisation(inputs), call, "a symbolic size became fixed")
        for each in unverified:
            warnings.warn(f"{call}: not verified: {each}", stacklevel=2)
        return "declined" if declined or is_sparse else "matched"


def assert_matches_eager(op: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> None:
    """Assert that `op(*args, **kwargs)` lowers to Core ATen and behaves as it does in eager.

    `op` is an overload, a packet, a name, or any function of tensors. Where eager refuses the
    arguments, the lowered call must refuse them too.
    """
    Harness().check(op, *args, **kwargs)


def _resolve(op: Callable[..., Any] | str, args: Any, kwargs: Any) -> Callable[..., Any]:
    if isinstance(op, str):
        found = schemas.overloads(op)
        op = found[0] if len(found) == 1 else found[0].overloadpacket
    if isinstance(op, OpOverloadPacket):
        return dispatcher.overload_for(op, args, kwargs)
    return op


def _table_for(op: Callable[..., Any]) -> selection.Table:
    if isinstance(op, OpOverload) and op in registry.entries():
        return tables.table(lower=op)
    return tables.table()


class _Comparison:
    """Eager's results for one call, and the comparison of other results with them."""

    def __init__(
        self, call: Call, requires_grad: GradientMask, table: Mapping[Any, Any], eager: Step
    ) -> None:
        self.call, self.requires_grad, self.table, self.eager = call, requires_grad, table, eager
        self.is_random = False

    def step(self, got: Step, route: str) -> None:
        self._layouts(got.outputs, f"{route}output")
        if self.is_random:
            return
        for i, (ours, eager) in enumerate(zip(got.gradients, self.eager.gradients, strict=True)):
            # We give derivatives to FBGEMM's leaf ops, which eager does not.
            if eager is None and ours is not None and ours.any() and not _is_fbgemm(self.call):
                _fail_on("eager has none", self.call, f"{route}gradient {i}")

        def expected(step: Step) -> dict[str, Any]:
            reference.align(self.call, step.outputs, got.outputs)
            return self._named(step)

        results, want = self._named(got), expected(self.eager)
        (problems,) = comparison.differences(
            [results],
            {n: t for n, t in want.items() if results[n] is not None or t is None or t.any()},
            lambda rounding: expected(
                _eager_step(self.call, self.requires_grad, self.table, rounding)
            ),
            comparison.coarsest([*self.call.tensors, *tensors_in(self.eager.outputs)]),
            self.call.tensors,
        )
        for name, problem in problems.items():
            _fail_on(problem, self.call, route + name)

    def _named(self, step: Step) -> dict[str, Any]:
        gradients = {f"gradient {i}": gradient for i, gradient in enumerate(step.gradients)}
        return named_outputs(self.call, step.outputs) | gradients

    def distribution(self) -> None:
        def draw(mode: Any) -> Any:
            inputs = [exact_copy(t) for t in self.call.tensors]
            with mode:
                return self.call(*inputs)

        lowered, eager = Lowered(self.table), reference.Reference()
        problem = distribution_difference(lambda: draw(lowered), lambda: draw(eager), _MOST_DRAWS)
        _fail_on(problem, self.call, "random")

    def meta(self) -> None:
        with using_table(self.table):
            self._layouts(tracing.on_fake(self.call), "meta: output")

    def _layouts(self, outputs: Any, subject: str) -> None:
        got, want = tree_leaves(outputs), tree_leaves(self.eager.outputs)
        if len(got) != len(want):
            _fail_on(f"{len(got)} results, where eager gives {len(want)}", self.call, subject)
        for i, (g, w) in enumerate(zip(got, want, strict=True)):
            _fail_on(form_difference(g, w, strides=True), self.call, f"{subject} {i}")


def _is_eager_only(op: OpOverload) -> bool:
    """Autograd's own bookkeeping and in-place updates, which tracing removes."""
    return op._schema.is_mutable or op._schema.name in ("aten::detach", "aten::lift_fresh")


def _check_core(call: Call, ops: Iterable[OpOverload]) -> None:
    left = {str(op) for op in ops if not is_core(op)}
    _fail_on(", ".join(sorted(left)), call, "not Core ATen")


def _check_untouched(call: Call, inputs: Sequence[Tensor]) -> None:
    if getattr(getattr(call.op, "_schema", None), "is_mutable", False):
        return
    for i, (tensor, original) in enumerate(zip(inputs, call.tensors, strict=True)):
        if (
            tensor.layout == torch.strided
            and tensor.numel()
            and not dispatcher.is_copy_on_write(tensor)
        ):
            same = torch.equal(tensor.detach().nan_to_num(), original.detach().nan_to_num())
            problem = "a copy-on-write input was materialised" if same else "it was written to"
            _fail_on(problem, call, f"tensor {i}")


def _check_refusal(call: Call, table: Mapping[Any, Any], refusal: Exception) -> None:
    """Eager's exception type where tracing can see the cause; else any error at run time."""
    subject = f"eager raises {type(refusal).__name__} ({str(refusal).splitlines()[0]})"
    try:
        with Lowered(table):
            call(*map(exact_copy, call.tensors))
    except Exception as error:
        if isinstance(error, type(refusal)):
            return
        try:
            tracing.on_fake(call, table)
        except Exception:
            _fail_on(f"the lowered call raises {type(error).__name__} ({error})", call, subject)
    else:
        _fail_on("the lowered call accepts the arguments", call, subject)
