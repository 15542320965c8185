"""One entry against its kernel, on given arguments, at whatever scale they have."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from decomps.verify import comparison
from decomps.verify.calls import Call, exact_copy, is_inexact, is_random
from decomps.verify.reference import defined_part, run_kernel

Entry = Callable[..., Any]
_NEGLIGIBLE = 1e-4


def assert_entry_matches_kernel(op: OpOverload, entry: Entry, /, *args: Any, **kwargs: Any) -> None:
    """Assert that a table's `entry` for `op` gives what the kernel gives, in every output."""
    call = Call(op, args, kwargs)
    if problem := fault(call, entry):
        raise AssertionError(f"{call}: {problem}")


def _outputs(call: Call, function: Entry) -> list[Any]:
    """On copies, with the random state left alone."""
    with torch.random.fork_rng(devices=[]) if is_random(call.op) else contextlib.nullcontext():
        result = Call(function, call.args, call.kwargs)(*map(exact_copy, call.tensors))
    return result if result is NotImplemented else tree_leaves(result)


def _kernel(call: Call) -> Entry:
    op = call.op
    assert isinstance(op, OpOverload)
    return lambda *args, **kwargs: run_kernel(op, args, kwargs)


def _defined(call: Call, outputs: list[Any]) -> list[Any]:
    whole = outputs[0] if len(outputs) == 1 else outputs
    return tree_leaves(defined_part(call.op, call.args, call.kwargs, whole))


def fault(call: Call, entry: Entry, within: Any = None) -> str | None:
    """What is wrong with `entry` on this call, if anything. It runs `within` a dispatch mode."""

    def run(*args: Any, **kwargs: Any) -> Any:
        with within or contextlib.nullcontext():
            return entry(*args, **kwargs)

    try:
        want = _outputs(call, _kernel(call))
    except NotImplementedError:  # there is no kernel to compare with
        return None
    try:
        got = _outputs(call, run)
    except Exception as error:
        return f"raises {type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
    if got is NotImplemented:
        return None
    if len(got) != len(want):
        return f"{len(got)} outputs, where the kernel gives {len(want)}"
    for i, (g, w) in enumerate(zip(got, want, strict=True)):
        if isinstance(w, Tensor) and w.numel():
            if not isinstance(g, Tensor):
                return f"output {i}: {g!r}, where the kernel gives a tensor"
            if problem := comparison.layout_difference(g, w, strides=False):
                return f"output {i}: {problem}"
    if is_random(call.op):
        return _dropout_fault(call, got)
    for i, (g, w) in enumerate(zip(_defined(call, got), _defined(call, want), strict=True)):
        if isinstance(w, Tensor) and w.numel():
            problem = _beyond_rounding(g, w)
            if problem and not (is_inexact(w) and _is_rounding(call, run, i, g, w)):
                return f"output {i}: {problem}"
    return None


def _beyond_rounding(got: Tensor, want: Tensor) -> str | None:
    share = max(2 * torch.finfo(comparison.coarsest([want])).eps, _NEGLIGIBLE)
    return comparison.difference_beyond(got, want, share * comparison.largest(want))


def _dropout_fault(call: Call, got: list[Tensor]) -> str | None:
    """Random values cannot be compared, but dropout's output follows from its mask."""
    if call.op is not torch.ops.aten.native_dropout.default or call.args[2] is False:
        return None
    (output, mask), (input, p) = got, call.args[:2]
    problem = _beyond_rounding(output, input * mask / (1 - p)) if p < 1 else None
    return problem and f"output 0: {problem}"


def _is_rounding(call: Call, entry: Entry, i: int, got: Tensor, want: Tensor) -> bool:
    """Whether a difference comes from cancellation: it is moderate, and gone in float64."""
    scale = max(comparison.largest(t) for t in [want, *call.tensors] if is_inexact(t))
    relative, _ = comparison.TOLERANCES[comparison.coarsest([want, *call.tensors])]
    wide = call.widened(torch.float64)
    try:
        exact, precise = (_defined(wide, _outputs(wide, f))[i] for f in (_kernel(call), entry))
    except Exception:  # either may lack float64
        return not comparison.difference_beyond(got, want, relative * comparison.largest(want))
    gap, kernel_error = comparison.largest(got - want), comparison.largest(want - exact)
    residue = max(_NEGLIGIBLE * comparison.largest(exact), 1e-3 * gap, 1e-14 * scale)
    return not (
        comparison.difference_beyond(precise, exact, residue)
        or comparison.difference_beyond(got, exact, 4 * kernel_error + relative * scale)
    )
