"""Our decompositions as the eager kernels of `torch.ops.fbgemm`, for use without the wheel."""

import functools
from typing import Any

import torch

from decomps.core import registry
from decomps.core.entry import Declined, Entry
from decomps.fbgemm.schemas import SCHEMAS
from metas import autograd, checks
from metas.compat import dispatcher
from metas.registry import records

_library = torch.library.Library("fbgemm", "FRAGMENT")


def _kernel(entry: Entry, *args: Any, **kwargs: Any) -> Any:
    try:
        with checks.errors_naming(entry.op):
            return dispatcher.without_autocast(entry.function, *args, **kwargs)
    except Declined as reason:
        raise NotImplementedError(f"{entry.op}: {reason}") from None


def _differentiated_by_autograd(entry: Entry, *args: Any, **kwargs: Any) -> Any:
    """For an op with no formula for its gradient: let autograd see the decomposition."""
    if autograd.needs_gradient(*args, **kwargs):
        return _kernel(entry, *args, **kwargs)
    return dispatcher.below_autograd(entry.op, *args, **kwargs)


def define_ops() -> None:
    for name in [_library.define(schema) for schema in SCHEMAS]:
        op = getattr(torch.ops.fbgemm, name).default
        entry = registry.entries()[op]
        traced = records.get((op, "derivative")) or records.get((op, "composite"))
        fallback = functools.partial(_differentiated_by_autograd, entry)
        _library.impl(op, functools.partial(_kernel, entry), "CompositeExplicitAutograd")
        _library.impl(op, traced.function if traced else fallback, "Autograd")
