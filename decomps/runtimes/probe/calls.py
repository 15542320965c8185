"""The calls with which each op is tried on a runtime: those that torch's operator tests lead to."""

import collections
import contextlib
import itertools
import random
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from decomps.core import opinfo
from decomps.core.cotangents import gradients
from decomps.core.options import is_bookkeeping, is_core
from decomps.core.traits import NOT_DATA, call_with, dtype_of, tensors_of, traits
from decomps.lowering import canonicalization, minimal
from decomps.lowering.tables import table
from decomps.runtimes.probe import hard_calls
from metas import schemas
from metas.compat.dispatcher import is_composite
from metas.schemas import bind

aten = torch.ops.aten
Named = dict[str, Any]

WHOLE = """linear matmul conv1d.default conv2d.default conv3d.default conv_transpose2d.input
    scaled_dot_product_attention layer_norm group_norm softmax.int log_softmax.int silu.default
    hardswish.default hardsigmoid.default softplus.default mish.default prelu max_pool2d
    adaptive_avg_pool2d.default pixel_shuffle.default tril.default triu.default
    upsample_bicubic2d.vec masked_fill.Scalar"""
"""Ops beyond Core ATen for which a runtime may have something faster than their parts."""
NEVER = """as_strided empty empty_strided resize_ _local_scalar_dense _fft_r2c _fft_c2r copy
    _native_batch_norm_legit.default _embedding_bag native_dropout randperm sym_numel"""
"""Their results depend on strides, or are complex, or cannot be compared."""
_SAMPLES, _MOST_CALLS, _LARGEST = 12, 24, 4096


def _named_ops(names: str) -> set[OpOverload]:
    return {op for name in names.split() for op in schemas.functional_overloads(name)}


class _Recorder(TorchDispatchMode):
    """Notes each call of a core op or of a layer in `WHOLE`, while it applies the table."""

    def __init__(self) -> None:
        super().__init__()
        self.table, self.minimal = table(), minimal.TARGET
        self.whole, self.never = _named_ops(WHOLE), _named_ops(NEVER)
        self.calls: dict[OpOverload, dict[Any, Named]] = collections.defaultdict(dict)

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_wanted = op in self.whole or (is_core(op) and not is_bookkeeping(op))
        if is_wanted and op not in self.never and not op._schema.is_mutable:
            named = bind(op, args, kwargs)
            if all(map(_is_ordinary, tree_leaves(named))) and dtype_of(named):
                with self:
                    if (
                        plain := canonicalization.canonicalize(op, named, self.minimal)
                    ) is not NotImplemented:
                        return (
                            plain.to(canonicalization.expected(op, named).dtype)
                            if isinstance(plain, Tensor)
                            else plain
                        )
                self.note(op, named)
        with self:
            is_lowered = op in self.table and not op._schema.is_mutable and not op.is_view
            result = self.table[op](*args, **kwargs) if is_lowered else NotImplemented
            if result is NotImplemented and is_composite(op):
                result = op.decompose(*args, **kwargs)
        return op(*args, **kwargs) if result is NotImplemented else result

    def note(self, op: OpOverload, named: Named) -> None:
        key = (traits(op, named), dtype_of(named))
        old = self.calls[op].get(key)
        if old is None or variety(old) < min(variety(named), 24):
            dense = torch.contiguous_format
            copies = tree_map_only(Tensor, lambda t: t.detach().clone(memory_format=dense), named)
            self.calls[op][key] = copies | {n: None for n in ("memory_format",) if n in named}


def variety(named: Named) -> int:
    return sum(len(t.unique()) for _, t in tensors_of(named))


def _is_ordinary(leaf: Any) -> bool:
    """NaN is tried only in the hard calls. Empty and complex tensors never reach a runtime."""
    if not isinstance(leaf, Tensor):
        return not isinstance(leaf, complex) and not getattr(leaf, "is_complex", False)
    is_plain = type(leaf) is Tensor and leaf.layout == torch.strided and not leaf.is_complex()
    return is_plain and 0 < leaf.numel() <= _LARGEST and not bool(leaf.isnan().any())


def _record(recorder: _Recorder, is_sampled: Callable[[str], object]) -> None:
    for name, info in opinfo.ENTRIES.items():
        torch.manual_seed(0)
        is_wanted = is_sampled(name) and not name.startswith(("linalg", "special", "fft"))
        if (drawn := opinfo.samples(name) if is_wanted else None) is None:
            continue
        samples = drawn[0]
        for i, each in enumerate(random.Random(0).sample(samples, min(len(samples), _SAMPLES))):
            args = (each.input, *each.args)
            with contextlib.suppress(Exception), torch.inference_mode():
                # Only inference tensors let a dispatch mode see composite ops.
                fresh = tree_map_only(Tensor, torch.clone, (args, each.kwargs))
                with recorder:
                    info.op(*fresh[0], **fresh[1])
            leaves = [t for t in tree_leaves(args) if getattr(t, "requires_grad", False)]
            if leaves and i < 4:
                with contextlib.suppress(Exception):
                    outputs = info.op(*args, **each.kwargs)
                    with recorder:
                        gradients(outputs, leaves)


def _covering(op: OpOverload, calls: list[Named]) -> list[Named]:
    """A few calls that have every trait among them, and then as many pairs of traits as fit."""
    chosen: list[Named] = []
    for width in (1, 2):
        groups = [set(itertools.combinations(sorted(traits(op, c)), width)) for c in calls]
        seen = set().union(
            *(g for g, c in zip(groups, calls, strict=True) if any(c is d for d in chosen))
        )
        while width == 1 or len(chosen) < (_MOST_CALLS if len(op._schema.arguments) > 3 else 6):
            best = max(range(len(calls)), key=lambda i: len(groups[i] - seen))
            if not groups[best] - seen:
                break
            chosen.append(calls[best])
            seen |= groups[best]
    return chosen or calls[:1]


def in_dtype(op: OpOverload, named: Named, dtype: torch.dtype) -> Named | None:
    """The call with its data in another dtype, if eager takes that, and lowering may emit it."""
    own = dtype_of(named)

    def cast(tensor: Tensor) -> Tensor:
        if tensor.dtype != own or dtype == own:
            return tensor
        if dtype == torch.bool:
            return tensor > tensor.double().median()
        return (tensor.double().abs() if dtype == torch.uint8 else tensor).to(dtype)

    changed = {n: v if n in NOT_DATA else tree_map_only(Tensor, cast, v) for n, v in named.items()}
    if "dtype" in named and not any(tensors_of(named)):
        changed["dtype"] = dtype
    try:
        results = tree_leaves(call_with(op, changed))
        is_plain = canonicalization.canonicalize(op, changed, minimal.TARGET) is NotImplemented
    except Exception:
        return None
    return changed if is_plain and all(r is None or r.numel() for r in results) else None


def collect(is_sampled: Callable[[str], object]) -> Iterator[tuple[OpOverload, list[Named]]]:
    """For each op, calls in one dtype, the most ordinary first. `is_sampled` picks the tests."""
    recorder = _Recorder()
    _record(recorder, is_sampled)
    extra = collections.defaultdict(list)
    torch.manual_seed(0)
    for op, args, kwargs in hard_calls.calls():
        extra[op].append(bind(op, args, kwargs))
    for op in sorted({*recorder.calls, *extra}, key=str):
        found = [*recorder.calls[op].values()]
        for dtype in (torch.float32, torch.int64, torch.bool):
            own = [c for c in found if dtype_of(c) == dtype] + [
                c for c in found if dtype_of(c) != dtype
            ]
            calls = [c for each in own if (c := in_dtype(op, each, dtype)) is not None]
            if calls:
                break
        common = collections.Counter(trait for call in calls for trait in traits(op, call))
        calls = _covering(op, calls) if calls else []
        calls.sort(
            key=lambda c: (variety(c) < 6, -min((common[t] for t in traits(op, c)), default=0))
        )
        if calls or extra[op]:
            yield op, tree_map_only(Tensor, torch.clone, [*extra[op], *calls])
