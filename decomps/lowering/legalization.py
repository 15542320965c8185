"""Legalizing calls for a target: one that it runs stays, and any other is rewritten."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch._ops import OpOverload

from decomps.blocks.storage import may_copy_a_view
from decomps.core import context
from decomps.core.diagnostics import report_loss
from decomps.core.entry import Entry, Function
from decomps.core.layout import match_layout
from decomps.core.options import Options, is_bookkeeping, is_core
from decomps.core.selection import Table
from decomps.core.target import refusal, running_dtype
from decomps.core.traits import NUMBER, ZERO_DIM, dtype_of, has_kind, is_empty, tensors_of
from decomps.lowering import canonicalization
from decomps.lowering.canonicalization import Named
from decomps.lowering.expansions import EXPANSIONS
from metas import schemas
from metas.compat import dispatcher
from metas.schemas import bind

aten = torch.ops.aten
_WITH_NUMBERS = (
    "add sub mul div fmod remainder pow eq ne lt le gt ge bitwise_and bitwise_or bitwise_xor"
)


def _dtypes(named: Named) -> set[torch.dtype]:
    """Of the operands, and of the result if the arguments decide that."""
    found = {t.dtype for _, t in tensors_of(named)}
    found |= {value for value in named.values() if isinstance(value, torch.dtype)}
    found |= {dtype} if (dtype := dtype_of(named)) else set()
    return found | {torch.complex64 for value in named.values() if isinstance(value, complex)}


@dataclasses.dataclass(frozen=True, eq=False)
class Legalizer(Entry):
    """The entry of an op in a target's table.

    It canonicalizes the call, and leaves it if the target runs it. Otherwise it tries tensors for
    numbers, a wider dtype, the op's decomposition, and last float32 for float64.
    """

    @property
    def decomposition(self) -> Function:
        return self.function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        op, target = self.op, self.options.target
        assert target is not None
        if context.current().infers_outputs:
            return NotImplemented
        named = bind(op, args, kwargs)
        lacking = _dtypes(named) - target.dtypes
        if lacking and is_core(op) and not dispatcher.is_composite(op):
            return NotImplemented  # a pass changes the dtype, and then asks again
        if lacking:
            return self.function(*args, **kwargs)
        for result in self._equivalent_calls(named):
            if result is not NotImplemented:
                return result if op.is_view else self._laid_out(result, named)
        has_work = not any(is_empty(t) for _, t in tensors_of(named))
        if self._runs(named) and (has_work or op.is_view):
            return self._repaired(args, kwargs)
        if (result := self.function(*args, **kwargs)) is not NotImplemented:
            return result
        return self._in_float32(named) if has_work else NotImplemented

    def _runs(self, named: Named) -> bool:
        assert self.options.target is not None
        return self.options.expects(self.op) and not refusal(self.options.target, self.op, named)

    def _repaired(self, args: Any, kwargs: Any) -> Any:
        """A repair's own call of the op is left to the kernel."""
        assert self.options.target is not None
        repair, repairing = self.options.target.repairs.get(self.op), context.current().repairing
        if repair is None or self.op in repairing:
            return NotImplemented
        with context.using(repairing=(*repairing, self.op)):
            result = repair(self.op, *args, **kwargs)
        if result is NotImplemented:
            return result
        return self._laid_out(result, bind(self.op, args, kwargs))

    def _laid_out(self, result: Any, named: Named) -> Any:
        return match_layout(result, canonicalization.expected(self.op, named), [])

    def _equivalent_calls(self, named: Named) -> Iterator[Any]:
        op, target = self.op, self.options.target
        assert target is not None
        if self.options.expects(op) or canonicalization.tensor_overload(op) or op in EXPANSIONS:
            yield canonicalization.canonicalize(op, named, target)
        if not self.options.expects(op):
            if canonicalization.tensor_overload(op) or op in EXPANSIONS:
                yield canonicalization.with_tensors(op, named)
            return
        if not (refused := refusal(target, op, named)):
            return
        if has_kind(refused.traits, NUMBER) or canonicalization.tensor_overload(op):
            yield canonicalization.with_tensors(op, named)
        if has_kind(refused.traits, ZERO_DIM):
            yield canonicalization.with_a_dimension(op, named)
        # The complement of a boolean is not that of the number 0 or 1.
        is_exact = op is not aten.bitwise_not.default and op is not aten._to_copy.default
        may_cast = is_exact and (may_copy_a_view() or not op.is_view)
        if may_cast and (wider := running_dtype(target, op, named)):
            result = canonicalization.in_dtype(op, named, wider)
            yield _cast_back(result, canonicalization.expected(op, named)) if op.is_view else result

    def _in_float32(self, named: Named) -> Any:
        op, target = self.op, self.options.target
        assert target is not None
        if dtype_of(named) != torch.float64 or not running_dtype(
            target, op, named, [torch.float32]
        ):
            return NotImplemented
        report_loss(
            f"{op} runs in float32, as {target.name} lacks it for float64: it loses accuracy"
        )
        return self._laid_out(canonicalization.in_dtype(op, named, torch.float32), named)


def _cast_back(result: Any, expected: Any) -> Any:
    if isinstance(result, torch.Tensor):
        return result.to(expected.dtype)
    return [got.to(want.dtype) for got, want in zip(result, expected, strict=True)]


def _no_decomposition(*_args: Any, **_kwargs: Any) -> Any:
    return NotImplemented


def _decomposition(op: OpOverload, table: Table) -> Function:
    if op in EXPANSIONS and not isinstance(table.get(op), Entry):
        return EXPANSIONS[op]
    if op in table:
        return table[op]
    return dispatcher.composite_kernel(op) if dispatcher.is_composite(op) else _no_decomposition


def _gives_tensors(op: OpOverload) -> bool:
    return any("Tensor" in str(each.type) for each in op._schema.returns)


def legalizing(table: Table, options: Options) -> Table:
    """`table`, with a `Legalizer` for each op of the target. It must have core entries too."""
    assert options.target is not None
    with_numbers = (op for name in _WITH_NUMBERS.split() for op in schemas.overloads(name))
    resizing = (aten.upsample_bilinear2d.vec, aten.upsample_nearest2d.vec)
    ops = {
        *options.target.ops,
        *filter(is_core, with_numbers),
        *resizing,
        *EXPANSIONS,
    } - options.keep
    return table | {
        op: Legalizer(op, _decomposition(op, table), options=options)
        for op in ops
        if not op._schema.is_mutable and not is_bookkeeping(op) and _gives_tensors(op)
    }
