"""Our decompositions as the eager kernels of `torch.ops.fbgemm`, for use without the wheel."""

import functools
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from decomps.core import registry
from decomps.core.diagnostics import Declined
from decomps.core.entry import Entry
from decomps.ops.fbgemm.schemas import SCHEMAS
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


def _kernel_without_views(entry: Entry, *args: Any, **kwargs: Any) -> Any:
    """Autograd would refuse an in-place op on a result that is a view of a temporary."""
    given = {id(leaf) for leaf in tree_leaves((args, kwargs))}
    return tree_map_only(
        torch.Tensor,
        lambda t: t.detach() if t._is_view() and id(t) not in given else t,
        _kernel(entry, *args, **kwargs),
    )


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
        kernel = functools.partial(_kernel_without_views, entry)
        _library.impl(op, kernel, "CompositeExplicitAutograd")
        _library.impl(op, traced.function if traced else fallback, "Autograd")
