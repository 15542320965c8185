"""The backend's changes to Inductor's private state. Each lasts for one compilation only."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._inductor import config, lowering
from torch._inductor.codegen import common, cpp
from torch._ops import OpOverload

from metas.compat.patching import patched
from metas.compat.tracing import allow_scalar_outputs

Scope = contextlib.AbstractContextManager[Any]


def sizes_from_data(inputs: Sequence[Any]) -> Scope:
    """Our decompositions read sizes from data even if Dynamo was not told to capture scalars."""
    return allow_scalar_outputs(detect_fake_mode(inputs))


def one_thread(is_wanted: bool = True) -> Scope:
    """Inductor emits no parallel region, and no atomic operation, for the loops made meanwhile."""
    return config.patch({"cpp.threads": 1, "cpp.dynamic_threads": False} if is_wanted else {})


def no_unrolled_reductions() -> Scope:
    """Unrolled, a short reduction is not computed with vectors."""
    return config.patch(unroll_reductions_threshold=1)


def tiling(selector: type[Any]) -> Scope:
    """Inductor names `TilingSelect` directly, so no subclass of ours can replace it."""
    return patched(cpp, TilingSelect=selector)


@contextlib.contextmanager
def cache_key(tag: str, caches_traces: bool) -> Iterator[None]:
    """The AOTAutograd cache is not keyed on the table, but it and Inductor's are keyed on a tag."""
    uncached = {"enable_autograd_cache": False, "enable_remote_autograd_cache": False}
    with (
        torch.compiler.config.patch(cache_key_tag=tag),  # type: ignore[attr-defined]
        torch._functorch.config.patch({} if caches_traces else uncached),
    ):
        yield


def cpu_scheduling(scheduling: Callable[..., Any]) -> Scope:
    """Inductor has one scheduling for each device, and no option to choose another."""
    if config.cpu_backend != "cpp":
        return contextlib.nullcontext()
    common.init_backend_registration()
    return patched(common.device_codegens["cpu"], scheduling=scheduling)


@contextlib.contextmanager
def kernel_calls(
    ops: Collection[OpOverload], others: Mapping[OpOverload, Callable[..., Any]]
) -> Iterator[None]:
    """Lower `ops` to kernel calls with eager's strides, and `others` by the given functions."""
    tables: list[Any] = [lowering.lowerings, lowering._maybe_layout_constraints, lowering.fallbacks]
    saved = [type(table)(table) for table in tables]
    try:
        tables[0].update(others)
        for op in ops:
            strides = lowering.constrain_to_fx_strides
            lowering.make_fallback(op, strides, warn=False, override_decomp=True)
        yield
    finally:
        for table, contents in zip(tables, saved, strict=True):
            table.clear()
            table.update(contents)


def quick_strides() -> Scope:
    """Read the stride off a linear index. Inductor calls `sympy.simplify`, which is slow."""
    stock = cpp.stride_at_vec_range

    @functools.cache
    def stride(index: Any, var: Any, *args: Any) -> Any:
        _, moving = index.as_independent(var, as_Add=True)
        step = moving / var
        return stock(index, var, *args) if step.has(var) else step

    return patched(cpp, stride_at_vec_range=stride)
