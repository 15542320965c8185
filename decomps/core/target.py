"""The description of a backend: the calls that it runs, its dtypes and its features."""

import copy
import dataclasses
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch._ops import OpOverload

from decomps.core.traits import dtype_name, dtype_of, traits
from metas import checks, schemas
from metas.schemas import Op, Ops

if TYPE_CHECKING:
    from torch.export import ExportedProgram

    from decomps.passes.pipeline import Pipeline

Runner = Callable[..., Sequence[torch.Tensor]]
Dtypes = Iterable[torch.dtype | str]

EXACTLY_WIDER: Mapping[torch.dtype | None, Sequence[torch.dtype]] = {
    torch.bool: (torch.uint8, torch.int32, torch.int64, torch.float32),
    torch.uint8: (torch.int32, torch.int64),
    torch.int8: (torch.int32, torch.int64),
    torch.int16: (torch.int32, torch.int64),
    torch.int32: (torch.int64,),
    torch.float16: (torch.float32,),
    torch.bfloat16: (torch.float32,),
}
"""The dtypes in which a call may run instead, with the same result once that is cast back."""
_DTYPES = {dtype_name(d): d for d in vars(torch).values() if isinstance(d, torch.dtype)}


def parse_dtypes(dtypes: Dtypes | torch.dtype | str) -> frozenset[torch.dtype]:
    if isinstance(dtypes, str):
        dtypes = re.findall(r"[^\s,]+", dtypes)
    found = set()
    for each in dtypes if isinstance(dtypes, Iterable) else [dtypes]:
        name = str(each).strip().removeprefix("torch.")
        if not isinstance(dtype := getattr(torch, name, None), torch.dtype):
            raise ValueError(f"unknown dtype {each!r}{schemas.suggestion(name, _DTYPES)}")
        found.add(dtype)
    return frozenset(found)


@dataclasses.dataclass(frozen=True)
class Support:
    """The calls of one op that a backend runs."""

    dtypes: frozenset[torch.dtype] | None = None
    exceptions: tuple[frozenset[str], ...] = ()
    """A call that has all the traits of one of these does not run."""
    accepts: Callable[..., bool] | None = None


def _parse_support(op: OpOverload, given: Any) -> Support:
    if given is None or given is True:
        return Support()
    if isinstance(given, Support):
        return given
    if callable(given):
        return Support(accepts=given)
    if not isinstance(given, Mapping):
        return Support(parse_dtypes(given))
    if unknown := set(given) - {"dtypes", "except", "if"}:
        raise ValueError(f"{op}: unknown key {min(unknown)!r}; use 'dtypes', 'except' or 'if'")
    listed = given.get("except", ())
    exceptions = tuple(
        frozenset(" ".join(trait.split()) for trait in re.sub(r" *= *", "=", text).split(","))
        for text in ([listed] if isinstance(listed, str) else listed)
    )
    if not callable(accepts := given.get("if", all)):
        raise TypeError(f"{op}: 'if' must be a function of the op's arguments, got {accepts!r}")
    dtypes = parse_dtypes(given["dtypes"]) if "dtypes" in given else None
    return Support(dtypes, exceptions, given.get("if"))


def _parse_op(name: Op, given: Any) -> dict[OpOverload, Support]:
    found = {op: _parse_support(op, given) for op in schemas.overloads(name)}
    known = {each.name for op in found for each in op._schema.arguments} | set(_DTYPES)
    for trait in set().union(*next(iter(found.values())).exceptions):
        if (subject := re.split("[ =]", trait)[0]) not in known:
            hint = schemas.suggestion(subject, known)
            raise ValueError(f"{name}: the trait {trait!r} names no argument and no dtype{hint}")
    return found


class Target:
    """What a backend runs. `decomps.lower(program, target=...)` leaves nothing else in a program.

    `ops` is a list of ops, or a dict that gives for each op one of: its dtypes; a dict with
    `dtypes`, `except` and `if`; a function of its arguments that tells if a call runs; None.
    `dtypes` are those that its tensors can have at all; by default, every real one.

    `loops`, `complex` and `checks` tell whether it has `while_loop`, complex tensors and run-time
    checks. Without loops, up to `unroll` steps are unrolled. With `plans_memory`, every size that
    depends on data needs a bound. `run` makes a function of a program, on flat tensors; `check`
    uses it.
    """

    run: "Callable[[ExportedProgram], Runner] | None" = None
    preload: Sequence[str] = ()
    """Modules that `run` imports, and functions (`module:name`) that fill its caches.

    The process that starts the runs imports and calls them once. They must start no threads.
    """
    cpu_only = False
    """Whether a program that was traced for a GPU must be moved to the CPU."""
    prefers_matmul = False
    """Whether a matrix product beats a convolution with a huge kernel and a tiny result."""
    size_ops: Collection[str] = ()
    """Those of `mod`, `sym_max` and `sym_min` that the converter takes on dynamic sizes."""
    branches = True
    """Whether it has `torch.cond`."""
    fails_by: Literal["index", "assertion", "nan"] = "nan"
    """Without `checks`, how a failed check shows: as the error of `index_select` for an index out
    of range; as that of `_assert_scalar`; or, if it has neither, as NaN in every floating output.
    """
    repairs: Mapping[OpOverload, Callable[..., Any]] = MappingProxyType({})
    """For an op whose kernel is wrong for some values: `repair(op, *args, **kwargs)`."""

    def __init__(
        self,
        ops: Ops | Mapping[Op, Any],
        *,
        name: str = "the target",
        dtypes: Dtypes | None = None,
        loops: bool = False,
        complex: bool = False,
        checks: bool = False,
        plans_memory: bool = False,
        unroll: int = 512,
        run: "Callable[[ExportedProgram], Runner] | None" = None,
    ) -> None:
        flags = {"loops": loops, "complex": complex, "checks": checks, "plans_memory": plans_memory}
        for key, flag in flags.items():
            if not isinstance(flag, bool):
                raise TypeError(f"{key} must be true or false, got {flag!r}")
        if isinstance(unroll, bool) or not isinstance(unroll, int) or unroll < 0:
            raise ValueError(f"unroll must be the largest number of steps, got {unroll!r}")
        listed = ops.items() if isinstance(ops, Mapping) else ((o, None) for o in schemas.each(ops))
        self.ops = MappingProxyType(
            {op: support for pair in listed for op, support in _parse_op(*pair).items()}
        )
        self.dtypes = _all_dtypes(dtypes, complex)
        self.name, self.loops, self.complex, self.checks = str(name), loops, complex, checks
        self.plans_memory, self.unroll = plans_memory, unroll
        if run is not None:
            self.run = run

    def choose_passes(self, pipeline: "Pipeline") -> "Pipeline":
        """The passes that lower for this target, given those that its attributes call for."""
        return pipeline

    def with_passes(self, change: "Callable[[Pipeline], Pipeline]") -> "Target":
        """A copy of this target, whose pipeline is `change(pipeline)`."""
        changed = copy.copy(self)
        changed.choose_passes = lambda pipeline: change(self.choose_passes(pipeline))  # type: ignore[method-assign]
        return changed

    def has_op(self, op: OpOverload) -> bool | None:
        """Whether the installed backend has `op` at all, or None if it cannot tell."""
        return None

    def require_installed(self) -> None:
        """Raise ImportError unless the packages that `run` needs are installed."""

    def caveats(self) -> list[str]:
        """What a report must say about how far a check on this target can be trusted."""
        return [] if self.run else [f"{self.name} has no `run`: the program ran in torch."]

    def __repr__(self) -> str:
        return f"<Target {self.name}: {len(self.ops)} overloads>"

    def __deepcopy__(self, _memo: Any) -> "Target":
        return self


def _all_dtypes(given: Dtypes | None, has_complex: bool) -> frozenset[torch.dtype]:
    if given is None:
        return frozenset(d for d in _DTYPES.values() if has_complex or not d.is_complex)
    dtypes = parse_dtypes(given)
    if not dtypes.intersection(checks.FLOATS) or not dtypes.intersection(checks.INDICES):
        raise ValueError("dtypes must hold a floating-point type, and int32 or int64 for indices")
    complexes = {d for d in checks.COMPLEXES if has_complex and d.to_real() in dtypes}
    # Comparisons give booleans, so no backend is without them.
    return (
        frozenset(d for d in dtypes if has_complex or not d.is_complex) | complexes | {torch.bool}
    )


@dataclasses.dataclass(frozen=True)
class Refusal:
    """Why a target does not run a call. With no field set, it lacks the op altogether."""

    dtype: torch.dtype | None = None
    """It lacks the op for this dtype."""
    traits: frozenset[str] = frozenset()
    """It lacks the op for calls that have all these traits."""
    by_condition: bool = False
    """The op's own condition on its arguments is false."""

    def __str__(self) -> str:
        if self.dtype:
            return f"does not have this op for {dtype_name(self.dtype)}"
        which = "these arguments" if self.by_condition else ", ".join(sorted(self.traits))
        return "does not have this op" + (f" with {which}" if which else "")


def refusal(
    target: Target, op: OpOverload, named: Mapping[str, Any], dtype: torch.dtype | None = None
) -> Refusal | None:
    """Why the target does not run this call, or would not in another `dtype`; None if it does."""
    if (support := target.ops.get(op)) is None:
        return Refusal()
    dtype = dtype or dtype_of(named)
    if dtype and (dtype not in target.dtypes or dtype not in (support.dtypes or target.dtypes)):
        return Refusal(dtype=dtype)
    if support.exceptions:
        present = traits(op, named) | {dtype_name(dtype) if dtype else ""}
        if found := next((each for each in support.exceptions if each <= present), None):
            return Refusal(traits=found)
    if support.accepts:
        args, kwargs = schemas.unbind(op, named)
        if not support.accepts(*args, **kwargs):
            return Refusal(by_condition=True)
    return None


def running_dtype(
    target: Target, op: OpOverload, named: Mapping[str, Any], choices: Collection[torch.dtype] = ()
) -> torch.dtype | None:
    """The first of `choices`, or of the exactly wider dtypes, in which the target runs the call."""
    wider = choices or EXACTLY_WIDER.get(dtype_of(named), ())
    return next((dtype for dtype in wider if refusal(target, op, named, dtype) is None), None)
