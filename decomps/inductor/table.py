"""Inductor's own table of decompositions, with the policy laid over it."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves

from decomps.blocks.data_dependent import require_in_range
from decomps.core import context, registry, selection
from decomps.core.options import Options
from decomps.inductor import policy
from decomps.inductor.codegen import stock
from decomps.inductor.formulas import entries as formulas
from decomps.inductor.formulas.replacements import REPLACEMENTS
from decomps.inductor.policy.row import Choice
from decomps.lowering import tables
from metas import schemas
from metas.compat import versions
from metas.compat.tracing import OwnEntry
from metas.outputs import infer_outputs
from metas.schemas import Ops

aten = torch.ops.aten
Function = Callable[..., Any]

_LOOSELY_CHECKED = (
    aten.index_add.default,
    aten.index_copy.default,
    aten.index_select.default,
    aten.max_unpool2d.default,
    aten.max_unpool3d.default,
    aten.scatter.value,
)
"""Inductor wraps their negative indices, or ignores bad ones, where the kernels raise."""


def _first_result(entries: list[Function | None], args: Any, kwargs: Any) -> Any:
    for entry in filter(None, entries):
        if (result := entry(*args, **kwargs)) is not NotImplemented:
            return result
    return NotImplemented


@dataclasses.dataclass(frozen=True)
class _PolicyEntry(OwnEntry):
    """The entry for one op, which asks the policy anew for every call."""

    op: OpOverload
    default: Function | None
    """The entry of stock Inductor."""
    forced: Function | None
    """The portable entry, where the user asks for it whatever the policy says."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "__name__", self.op.__name__)

    def _choice(self, args: Any, kwargs: Any) -> Choice:
        if self.forced:
            return "ours"
        candidates = policy.matching(self.op, args, kwargs)
        if not candidates:
            return "inductor"
        outputs, _ = infer_outputs(self.op, args, kwargs)
        return policy.choose(candidates, *policy.width_and_size(self.op, (args, kwargs), outputs))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        choice = self._choice(args, kwargs)
        if choice != "ours":
            return _first_result([self.default if choice == "inductor" else None], args, kwargs)
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor)]
        if not stock.generates_cpp(tensors):
            return _first_result([self.forced, self.default], args, kwargs)
        special = formulas.entry(self.op)
        portable = self.forced or (None if special else registry.entries().get(self.op))
        with context.using(replacements=REPLACEMENTS):
            result = _first_result([special, portable], args, kwargs)
        return _first_result([self.default], args, kwargs) if result is NotImplemented else result


class _AlwaysOurs(_PolicyEntry):
    """For a formula that declines by itself where it would be slower."""

    def _choice(self, args: Any, kwargs: Any) -> Choice:
        return "ours"


_INDUCTOR_IS_WRONG: dict[OpOverload, Callable[[Mapping[str, Any]], bool]] = {
    # It divides the gradient of a window that overhangs by its whole size.
    aten.avg_pool2d_backward.default: lambda call: call["ceil_mode"],
    aten.avg_pool3d_backward.default: lambda call: call["ceil_mode"],
    # It rounds bytes otherwise than the kernel.
    aten.upsample_bicubic2d.default: lambda call: call["self"].dtype == torch.uint8,
    aten.upsample_bilinear2d.default: lambda call: call["self"].dtype == torch.uint8,
}


def _ours_where_wrong(op: OpOverload, default: Function | None) -> Function:
    def decompose(*args: Any, **kwargs: Any) -> Any:
        is_faulty = _INDUCTOR_IS_WRONG[op](schemas.bind(op, args, kwargs))
        return _first_result([registry.entries()[op] if is_faulty else default], args, kwargs)

    return decompose


def _with_index_check(op: OpOverload, default: Function | None) -> Function:
    def decompose(*args: Any, **kwargs: Any) -> Any:
        call = schemas.bind(op, args, kwargs)
        if "output_size" in call:
            require_in_range("indices", call["indices"], math.prod(call["output_size"]))
        else:
            require_in_range("index", call["index"], (call["self"].shape or [1])[call["dim"]])
        return _first_result([default], args, kwargs)

    return decompose


@dataclasses.dataclass(frozen=True)
class Plan:
    table: dict[Any, Function]
    options: Options
    chosen: frozenset[OpOverload]
    """The ops that go to our entries or to their kernels, call by call."""


def _is_defined(name: str) -> bool:
    try:
        return bool(schemas.functional_overloads(name))
    except ValueError:  # FBGEMM is absent
        return False


def users_entries() -> Mapping[OpOverload, Function]:
    return {op: entry for op, entry in registry.entries().items() if not entry.is_builtin}


def plan(keep: Ops, lower: Ops) -> Plan:
    options = selection.parse_options(keep, lower)
    asked = tables.table_with(options)
    table = stock.decompositions()
    if not versions.INDUCTOR_CHECKS_EMBEDDINGS:
        table[aten.embedding.default] = registry.entries()[aten.embedding.default]
    # The rows of scatters decide how Inductor's own loop is scheduled, and choose no entry.
    names = {name for row in policy.rows() for name in row.ops} - {policy.SCATTER}
    measured = {
        op for name in filter(_is_defined, names) for op in schemas.functional_overloads(name)
    }
    # A user's entries apply as they do in `decomps.table()`, whatever the policy says.
    own = {op: entry for op, entry in users_entries().items() if op in asked}
    lowered = frozenset(op for op in options.lower if op in asked)
    chosen = (measured & registry.entries().keys() | lowered) - own.keys() - options.keep
    for op in chosen:
        table[op] = _PolicyEntry(op, table.get(op), asked[op] if op in lowered else None)
    for op in _INDUCTOR_IS_WRONG.keys() - chosen:
        table[op] = _ours_where_wrong(op, table.get(op))
    if (op := aten.index_put.default) not in chosen:
        table[op] = _AlwaysOurs(op, table.get(op), None)
    for op in _LOOSELY_CHECKED:
        table[op] = _with_index_check(op, table.get(op))
    table.update(own)
    for op in options.keep:
        table.pop(op, None)
    return Plan(table, options, frozenset(chosen | own.keys()))
