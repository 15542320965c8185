"""Running an op's calls on a runtime, and summing up which of them give eager's results."""

import collections
import contextlib
import itertools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

from decomps.core.graphs import export_function
from decomps.core.randomness import is_random
from decomps.core.target import Target, refusal
from decomps.core.tensors import tensors_in
from decomps.core.traits import NOT_DATA, call_with, dtype_name, dtype_of, is_empty, traits
from decomps.lowering import target_files
from decomps.lowering.pipelines import pipeline
from decomps.runtimes.isolation.client import RuntimeFailure, run_isolated
from decomps.runtimes.probe import hard_values
from decomps.runtimes.probe.calls import Named, in_dtype, variety
from decomps.runtimes.probe.hard_calls import DTYPES
from decomps.runtimes.protocol import Runtime
from metas.schemas import unbind

Row = dict[str, Any]
"""What a target's file says of one op."""
_TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
_OVERFLOWING = ("pow", "prod", "mm", "bmm", "matmul", "linear", "addmm", "mul", "_to_copy")

_INCIDENTAL = re.compile(r"[1-9]-D| of |^dims?\b")


class Outcome(NamedTuple):
    traits: frozenset[str]
    dtype: str
    problem: str | None
    is_conclusive: bool = True
    """False for so few values that a wrong kernel may well get them right."""


class _Wrong(str):
    """The problem that a call runs, but gives another result than eager."""


def _difference(op: OpOverload, got: Tensor, want: Tensor, exact: Tensor) -> str | None:
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return _Wrong(f"wrong: {got.dtype} {list(got.shape)} for {want.dtype} {list(want.shape)}")
    if is_random(op) and op._opname != "scaled_dot_product_attention":
        moments = [torch.stack(torch.std_mean(t.double())) for t in (got, want)]
        return (
            _Wrong("wrong: distribution")
            if got.numel() > 999 and moments[0].dist(moments[1]) > 0.12
            else None
        )
    tolerance = _TOLERANCES.get(want.dtype, 0)
    # Small results of pointwise ops must be right in their own digits too, as of log1p.
    is_relative = op._opname in ("log1p", "expm1", "sinh", "asinh", "atanh") and want.itemsize > 2
    is_relative |= op._opname.lstrip("_") == "softmax" and want.numel() > 10_000
    sizes = want.double().abs().nan_to_num(0, 0, 0)
    floor = 1e-30 if is_relative else tolerance * min(max(float(sizes.median()), 0.1), 10)
    is_close = got == want
    for right in (want, exact.to(want.dtype)) if tolerance else ():
        is_close |= got.double().isclose(right.double(), tolerance, floor, equal_nan=True)
    if is_close.all():
        return None
    return _Wrong(f"wrong: {got[~is_close][0]} for {want[~is_close][0]}")


def _filled(results: Any) -> list[Tensor]:
    """An empty result, as batch norm gives, never reaches a runtime."""
    return [tensor for tensor in tensors_in(results) if not is_empty(tensor)]


def _exact(op: OpOverload, named: Named) -> list[Tensor]:
    """The results in float64. Where eager has a fault of its own, these are right too."""
    try:
        wide = tree_map_only(Tensor, lambda t: t.double() if t.is_floating_point() else t, named)
        return _filled(call_with(op, wide))
    except RuntimeError:
        return _filled(call_with(op, named))


def _attempt(runtime: Runtime, op: OpOverload, calls: Sequence[Named]) -> list[str | None]:
    """One program that makes all the calls, each through the op's repair if it has one."""
    calls = tree_map_only(Tensor, torch.clone, list(calls))

    def repaired(named: Named) -> Any:
        repair, (args, kwargs) = runtime.repairs.get(op), unbind(op, named)
        result = repair(op, *args, **kwargs) if repair else NotImplemented
        return call_with(op, named) if result is NotImplemented else result

    def run_all(anchor: Tensor, *inputs: Tensor) -> list[Tensor]:
        given = iter(inputs)
        own = tree_map_only(Tensor, lambda _: next(given), calls)
        return [anchor + anchor, *_filled(list(map(repaired, own)))]

    inputs = [torch.ones(1), *tensors_in(calls)]
    program = export_function(run_all, *inputs)
    if op in runtime.repairs:  # the other ops of a repair must be legal too
        program = pipeline(keep=op, target=runtime, checks=False).run(program).program
    for node in program.graph.find_nodes(
        op="call_function", target=torch.ops.aten._assert_tensor_metadata.default
    ):
        program.graph.erase_node(node)
    program.graph_module.recompile()
    got = iter(runtime.run(program)(*inputs)[1:])
    problems = []
    for call in calls:
        wanted = zip(_filled(call_with(op, call)), _exact(op, call), strict=True)
        found = [_difference(op, next(got), *pair) for pair in wanted]
        problems.append(next(filter(None, found), None))
    return problems


def _problems(runtime: Runtime, op: OpOverload, calls: Sequence[Named]) -> list[str | None]:
    """If the program fails as a whole, its parts are tried."""
    if not calls:
        return []
    try:
        preload = (*runtime.preload, "metas.compat.listings:list_onnx_translations_once")
        return run_isolated(_attempt, runtime, op, calls, timeout=60, preload=preload)
    except RuntimeFailure as failure:
        if len(calls) == 1:
            return [str(failure)]
    size = -(-len(calls) // (2 if len(calls) > 4 else 4))
    parts = (calls[i : i + size] for i in range(0, len(calls), size))
    return [problem for part in parts for problem in _problems(runtime, op, part)]


def _large(named: Named) -> Named:
    """Integers that a float of their width, or a narrower integer, does not hold exactly."""

    def scale(tensor: Tensor) -> Tensor:
        total = int(tensor.abs().sum())
        if tensor.dtype == torch.int32:
            return tensor * ((2**31 - 2) // max(total, 2) - 1 | 1)
        return tensor * (2**53 + 2**31 + 1 if total < 512 else 2**31 + 1)

    first = next((n for n, v in named.items() if n not in NOT_DATA and tensors_in(v)), None)
    return named | {first: tree_map_only(Tensor, scale, named[first])} if first else named


def _mode(named: Named) -> frozenset[str]:
    return frozenset(f"{name}={value}" for name, value in named.items() if isinstance(value, str))


def _in_other_dtypes(runtime: Runtime, op: OpOverload, calls: Sequence[Named]) -> list[Named]:
    """For each mode of the op, as `reduce` names one, the first call that each dtype allows."""
    modes = collections.defaultdict(list)
    for call in calls:
        modes[_mode(call)].append(call)
    found = []
    for dtype, group in itertools.product(DTYPES, modes.values()):
        first = next(filter(None, (in_dtype(op, each, dtype) for each in group)), None)
        if first is None or dtype not in runtime.dtypes:
            continue
        found += [first] * (dtype != dtype_of(group[0]))
        if (
            dtype in (torch.int64, torch.int32)
            and op._opname not in _OVERFLOWING
            and "prod" not in map(str, first.values())
        ):
            found += filter(None, [in_dtype(op, _large(first), dtype)])
    return found


def measure(runtime: Runtime, op: OpOverload, calls: list[Named]) -> list[Outcome]:
    calls = [c for c in calls if {dtype_of(c), c.get("dtype") or torch.bool} <= runtime.dtypes]
    if runtime.has_op(op) is False and torch.Tag.core not in op.tags:
        return []
    problems = _problems(runtime, op, calls[:2])
    if all(problems) and (len(calls) < 3 or all(_problems(runtime, op, calls[-1:]))):
        calls = calls[:2]
    else:
        problems += _problems(runtime, op, calls[2:])
    outcomes = _outcomes(op, calls, problems)
    # One call in another dtype cannot clear a kernel that was wrong without a known reason.
    trusted = (summarise(outcomes) or {}).get("dtypes", "").split()
    working = [
        c
        for c, each in zip(calls, outcomes, strict=True)
        if not each.problem and each.dtype in trusted
    ]
    if working and op is not torch.ops.aten._to_copy.default:
        others = _in_other_dtypes(runtime, op, working)
        outcomes += _outcomes(op, others, _problems(runtime, op, others))
    return outcomes


def _outcomes(
    op: OpOverload, calls: Sequence[Named], problems: Sequence[str | None]
) -> list[Outcome]:
    found = []
    for call, problem in zip(calls, problems, strict=True):
        dtype: Any = dtype_of(call)
        is_conclusive = variety(call) > 5 or not tensors_in(call) or dtype == torch.bool
        found.append(Outcome(traits(op, call), dtype_name(dtype), problem, is_conclusive))
    return found


def _explanations(failure: Outcome, passing: Sequence[Outcome]) -> list[tuple[str, ...]]:
    """The groups of its traits that no working call has, the smallest first."""
    words = sorted(failure.traits | {failure.dtype})
    if is_wrong := isinstance(failure.problem, _Wrong):
        # That such a call had some rank says nothing: its values made it go wrong.
        words = [word for word in words if not _INCIDENTAL.search(word)]
    others = [each.traits | {each.dtype} for each in passing if each.is_conclusive or not is_wrong]
    groups = (group for width in (1, 2, 3) for group in itertools.combinations(words, width))
    found = [group for group in groups if not any(other.issuperset(group) for other in others)]
    # Among many traits, some pair is always new. It must not excuse a wrong result.
    return [g for g in found if not is_wrong or len(g) == 1 or (len(g) == 2 and failure.dtype in g)]


def summarise(outcomes: Sequence[Outcome]) -> Row | None:
    """The dtypes that work, and the traits that tell each failing call from those that work.

    If nothing tells one apart, its dtype counts as missing; with float32, every floating one.
    """
    passing = [each for each in outcomes if not each.problem]
    failures = [(each.dtype, _explanations(each, passing)) for each in outcomes if each.problem]
    missing = {dtype for dtype, found in failures if not found or (dtype,) in found}
    missing |= {each.dtype for each in passing if "float" in each.dtype and "float32" in missing}
    working = {each.dtype for each in passing} - missing
    dtypes = [name for name in map(dtype_name, (*DTYPES, torch.int16)) if name in working]
    left = [found for dtype, found in failures if dtype in dtypes]
    # A trait that no working call has is not to be trusted, even if another explains the failure.
    exceptions = sorted({group[0] for found in left for group in found if len(group) == 1})
    left = [found for found in left if len(found[0]) > 1]
    while left:
        counts = collections.Counter(group for found in left for group in found)
        best = min(
            counts,
            key=lambda g: (-counts[g] / len(g) ** 2, len(g), "-D" in g[0] and "0-D" not in g[0], g),
        )
        exceptions.append(", ".join(best))
        left = [found for found in left if best not in found]
    return _row(dtypes, exceptions)


def _hard_calls(
    op: OpOverload, calls: Sequence[Named], support: Row
) -> Iterator[tuple[str, Named]]:
    """For each floating dtype and each mode, the variants of one call that works."""
    target = Target({op: support})
    for dtype in (each for each in DTYPES if each.is_floating_point):
        own = (in_dtype(op, each, dtype) for each in calls)
        working = [each for each in own if each and not refusal(target, op, each)]
        working.sort(key=lambda each: variety(each) < 6)
        for call in {_mode(each): each for each in reversed(working)}.values():
            for word, variant in hard_values.variants(op, call):
                with contextlib.suppress(RuntimeError):
                    call_with(op, variant)
                    yield word, variant


def measure_hard_values(
    runtime: Runtime, op: OpOverload, calls: Sequence[Named], support: Row | None
) -> tuple[Row | None, list[Outcome]]:
    """`support` without the dtypes or modes that fail on hard values, and those failures.

    With the runtime's delegates, only a wrong result counts: its passes avoid their errors.
    """
    if support is None or not (named := list(_hard_calls(op, calls, support))):
        return support, []
    hard, kernels = [call for _, call in named], runtime.without_delegates()
    problems = _problems(kernels, op, hard)
    if kernels is not runtime:
        pairs = zip(problems, _problems(runtime, op, hard), strict=True)
        problems = [own or (other if isinstance(other, _Wrong) else None) for own, other in pairs]
    outcomes = [
        Outcome(_mode(call), dtype_name(dtype_of(call)), problem and f"on {word}: {problem}")  # type: ignore[arg-type]
        for (word, call), problem in zip(named, problems, strict=True)
    ]
    failures = [each for each in outcomes if each.problem]
    failing = {(each.dtype, each.traits) for each in failures}
    sound = {each.dtype for each in outcomes if (each.dtype, each.traits) not in failing}
    missing = {dtype for dtype, _ in failing} - sound
    exceptions = {", ".join([d, *sorted(mode)]) for d, mode in failing if d not in missing}
    dtypes = [name for name in support["dtypes"].split() if name not in missing]
    return _row(dtypes, {*support.get("except", ()), *exceptions}), failures


def _row(dtypes: Sequence[str], exceptions: Collection[str]) -> Row | None:
    if not dtypes:
        return None
    return {"dtypes": " ".join(dtypes)} | ({"except": sorted(exceptions)} if exceptions else {})


def as_json(runtime: Runtime, ops: dict[str, Any]) -> str:
    """A target's file, with a line for each op that runs."""
    versions = {"torch": torch.__version__.partition("+")[0], **runtime.versions()}
    rows = ",\n".join(
        f"    {json.dumps(op)}: {json.dumps(ops[op])}" for op in sorted(ops) if ops[op]
    )
    head = f'"version": {target_files.VERSION},\n  "measured_with": {json.dumps(versions)}'
    return f'{{\n  {head},\n  "ops": {{\n{rows}\n  }}\n}}\n'
