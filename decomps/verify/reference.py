"""The reference: eager's kernels, with known faults corrected and undefined outputs erased."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from torch import Tensor
from torch._ops import OpOverload, OpOverloadPacket
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from decomps.core.tensors import tensors_in
from decomps.verify.calls import Call
from decomps.verify.modes import OpMode
from decomps.verify.rounding import EAGER, Rounding
from metas import schemas
from metas.compat.dispatcher import redispatch

F = TypeVar("F", bound=Callable[..., Any])
Rules = dict[str, Callable[..., Any]]

# Keyed by the name of the packet, as an op may be defined late, or not at all.
_corrections: Rules = {}
_canonical_forms: Rules = {}
_alignments: Rules = {}
_rounding = contextvars.ContextVar("rounding", default=EAGER)
_doubts = contextvars.ContextVar[set[str] | None]("doubts", default=None)


def _rule(rules: Rules, *names: str) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        rules.update(dict.fromkeys(names, function))
        return function

    return decorate


corrects = functools.partial(_rule, _corrections)
"""Register `function(kernel, **arguments)`, which gives what a faulty kernel should."""
canonicalises = functools.partial(_rule, _canonical_forms)
"""Register `function(outputs, **arguments)`, which erases what the op leaves undefined."""
aligns = functools.partial(_rule, _alignments)
"""Register `function(outputs, chosen, **arguments)` for an op with several right results. It
overwrites the kernel's `outputs` with the right result that is nearest to `chosen`."""


@contextlib.contextmanager
def recording_unverified() -> Iterator[set[str]]:
    """Collect what no reference could verify within the block."""
    doubts: set[str] = set()
    token = _doubts.set(doubts)
    try:
        yield doubts
    finally:
        _doubts.reset(token)


def note_unverified(reason: str) -> bool:
    """Record that a result is unverified. Returns whether to add the kernel's likely error."""
    if (doubts := _doubts.get()) is not None:
        doubts.add(reason)
    return _rounding.get().jitter is not None


def _dense_if_index(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_floating_point() else tensor.contiguous()


def _corrected(call: Call) -> Any:
    op: Any = call.op
    args, kwargs = call.args, call.kwargs
    if op.namespace == "fbgemm" and not op._schema.is_mutable:  # many ignore the strides of indices
        values = int("elementwise" in op.name())  # whose strides the result takes
        rest, kwargs = tree_map_only(Tensor, _dense_if_index, (args[values:], kwargs))
        args = (*args[:values], *rest)
    correction = _corrections.get(op._schema.name)
    if correction is None or any(a.is_out for a in op._schema.arguments):
        return op(*args, **kwargs)

    def kernel(**arguments: Any) -> Any:
        positional, keywords = schemas.unbind(op, arguments)
        return op(*positional, **keywords)

    return correction(kernel, **schemas.bind(op, args, kwargs))


def run_kernel(call: Call, rounding: Rounding = EAGER) -> Any:
    token = _rounding.set(rounding)
    try:
        return redispatch(rounding.run, call, _corrected)
    finally:
        _rounding.reset(token)


def has_ambiguous_result(op: Any) -> bool:
    return isinstance(op, OpOverload) and op._schema.name in _alignments


def align(call: Call, outputs: Any, chosen: Any) -> None:
    """Where the op has several right results, make `outputs` the one that is nearest `chosen`."""
    op: Any = call.op
    own_tensors, chosen_tensors = tensors_in(outputs), tensors_in(chosen)
    forms = [[(t.shape, t.dtype) for t in tensors] for tensors in (own_tensors, chosen_tensors)]
    if has_ambiguous_result(op) and forms[0] == forms[1]:
        own_tensors, chosen_tensors = (
            [t.detach() for t in tensors] for tensors in (own_tensors, chosen_tensors)
        )
        arguments = tree_map_only(Tensor, Tensor.detach, schemas.bind(op, call.args, call.kwargs))
        redispatch(_alignments[op._schema.name], own_tensors, chosen_tensors, **arguments)


def defined_part(call: Call, outputs: Any) -> Any:
    op = call.op
    if isinstance(op, OpOverload) and (form := _canonical_forms.get(op._schema.name)):
        return form(outputs, **schemas.bind(op, call.args, call.kwargs))
    return outputs


class Reference(OpMode):
    """Eager execution with the corrections applied, in the backward pass too.

    Among several right results it takes the one nearest to the result of the entry in `choices`,
    so that everything computed from that result can be compared.
    """

    def __init__(
        self, rounding: Rounding = EAGER, choices: Mapping[Any, Any] | None = None
    ) -> None:
        super().__init__()
        self.rounding, self.choices = rounding, choices or {}

    def run_op(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        call = Call(op, args, kwargs)
        if self.rounding != EAGER and any(hasattr(t, "to_local") for t in call.tensors):
            return NotImplemented  # a DTensor comes back as its local ops, which can be rounded
        outputs = run_kernel(call, self.rounding)
        if has_ambiguous_result(op) and op in self.choices:
            with contextlib.suppress(Exception):  # an entry that raises is reported elsewhere
                align(call, outputs, redispatch(self.choices[op], *args, **kwargs))
        return outputs


class Kernels(TorchFunctionMode):
    """Eager execution, under `reference` if given, that other dispatch modes can watch."""

    # These ops, or their corrections, get their gradients from the ops that they call,
    # which any dispatch mode would hide.
    _TRANSPARENT = (
        "fbgemm.dense_embedding_codegen_lookup_function",
        "fbgemm.jagged_dense_elementwise_add",
        "fbgemm.permute_2D_sparse_data",
        "fbgemm.stacked_jagged_1d_to_dense",
        "fbgemm.stacked_jagged_2d_to_dense",
    )

    def __init__(self, reference: Reference | None = None) -> None:
        super().__init__()
        self.reference = reference

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        packet = getattr(func, "overloadpacket", func)
        if not isinstance(packet, OpOverloadPacket) or str(packet) not in self._TRANSPARENT:
            return func(*args, **kwargs or {})
        with _disable_current_modes():
            if self.reference:
                return run_kernel(Call(packet.default, args, kwargs or {}))
            return func(*args, **kwargs or {})


@contextlib.contextmanager
def corrected(
    rounding: Rounding = EAGER, choices: Mapping[Any, Any] | None = None
) -> Iterator[None]:
    """Run the block as the reference."""
    with Reference(rounding, choices) as reference, Kernels(reference):
        yield
