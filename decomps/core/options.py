"""The options of a table, and the ops that they allow in a lowered graph."""

import dataclasses
from collections.abc import Iterable

import torch
from torch._ops import OpOverload

from decomps.core.target import Target

# No arithmetic happens in these: run-time checks, graph constants, and the only ways into and out
# of a complex tensor.
_BOOKKEEPING = {
    "aten::_assert_async",
    "aten::_assert_scalar",
    "aten::_assert_tensor_metadata",
    "aten::lift_fresh_copy",
    "aten::sym_constrain_range",
    "aten::sym_constrain_range_for_size",
    "aten::view_as_complex",
    "aten::view_as_real",
}


def is_bookkeeping(op: OpOverload) -> bool:
    return op._schema.name in _BOOKKEEPING


def is_complex_view(op: OpOverload) -> bool:
    """No entry can replace these; a pass over the whole program does."""
    return op._schema.name in ("aten::view_as_complex", "aten::view_as_real")


def is_core(op: OpOverload) -> bool:
    return torch.Tag.core in op.tags or is_bookkeeping(op)


def is_collective(op: OpOverload) -> bool:
    return "c10d" in op.namespace or op.namespace == "_dtensor"


@dataclasses.dataclass(frozen=True)
class Options:
    """The options of `decomps.table`. Each entry of a table carries them, so no copy loses them."""

    keep: frozenset[OpOverload] = frozenset()
    lower: frozenset[OpOverload] = frozenset()
    supported: frozenset[OpOverload] | None = None
    unroll: int | None = None
    target: Target | None = None

    def __post_init__(self) -> None:
        if isinstance(self.unroll, bool) or not isinstance(self.unroll, int | None):
            text = "unroll must be the largest size to unroll, or None"
            raise TypeError(f"{text}; got {self.unroll!r}")
        if self.unroll is not None and self.unroll < 0:
            raise ValueError(f"unroll must not be negative, got {self.unroll}")

    @staticmethod
    def merged(several: Iterable["Options"]) -> "Options":
        """The options of a table that was put together from tables with these."""
        distinct = set(several)
        targets = {each.target for each in distinct} - {None}
        if len(targets) > 1:
            names = " and ".join(sorted(target.name for target in targets if target))
            raise ValueError(f"the table mixes the entries of two targets: {names}")
        supported = [each.supported for each in distinct if each.supported is not None]
        return Options(
            keep=frozenset().union(*(each.keep for each in distinct)),
            lower=frozenset().union(*(each.lower for each in distinct)),
            supported=frozenset().union(*supported) if supported else None,
            unroll=min((each.unroll for each in distinct if each.unroll is not None), default=None),
            target=next(iter(targets), None),
        )

    @property
    def kept(self) -> frozenset[OpOverload]:
        return self.keep | (self.supported or frozenset())

    @property
    def keeps_complex_signature(self) -> bool:
        """Whether complex inputs and outputs stay complex, whatever happens between them."""
        if any(map(is_complex_view, self.lower)):
            return False
        target = self.target
        return target is None or target.complex or sum(map(is_complex_view, target.ops)) >= 2

    def expects(self, op: OpOverload) -> bool:
        """Whether `op` may be in a lowered graph without a warning."""
        if is_bookkeeping(op) or is_collective(op):
            return True
        if self.target is not None:
            return op in self.target.ops and op not in self.lower
        is_wanted = op not in self.lower if self.supported is None else op in self.supported
        return is_core(op) and is_wanted
