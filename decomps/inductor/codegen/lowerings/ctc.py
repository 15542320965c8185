"""The loops of CTC. `formulas.ctc` describes the layout of its states."""

from collections.abc import Sequence
from typing import Any

import sympy
from torch._inductor.lowering import register_lowering
from torch._inductor.virtualized import ops

from decomps.inductor.codegen.ir_nodes import BatchParallelScatter, BatchRecurrence, scatter_into
from decomps.inductor.codegen.lowerings.common import define, lower_realized
from decomps.inductor.codegen.lowerings.log_add_exp import log_add_exp

_BLANKS, _LABELS = sympy.S.Zero, sympy.S.One
recurrence = define(
    "ctc_recurrence(Tensor history, Tensor skipping, bool backwards) -> Tensor",
    lambda h, *_: h.shape,
)


add_to_classes = define(
    "ctc_add_to_classes(Tensor target, Tensor classes, Tensor shares) -> Tensor",
    lambda t, *_: t.shape,
)


@register_lowering(recurrence, type_promotion_kind=None)
def _lower_recurrence(history: Any, skipping: Any, backwards: bool) -> Any:
    """Add to each frame's log-probabilities those of the paths from the previous frame.

    A blank is reached from itself or from the label behind it. Where the blank may be skipped, the
    same paths reach the label ahead. So each step needs only two sums of two terms.
    """
    history, dtype = lower_realized(history), history.get_dtype()
    load, load_skipping = history.make_loader(), skipping.make_loader()

    def additions(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        b, t, i = at
        behind, ahead = (i + 1, i) if backwards else (i, i + 1)
        blank = load([b, t, _BLANKS, i])
        to_blank = log_add_exp(blank, load([b, t, _LABELS, behind]), dtype)
        may_skip = ops.gt(load_skipping([b, i]), ops.constant(0, dtype))
        entering = ops.where(may_skip, to_blank, blank)
        to_label = log_add_exp(load([b, t, _LABELS, ahead]), entering, dtype)
        return [([b, t + 1, _BLANKS, i], to_blank), ([b, t + 1, _LABELS, ahead], to_label)]

    batch, frames, _, columns = history.get_size()
    return scatter_into(history, [batch, frames - 1, columns - 1], additions, BatchRecurrence)


@register_lowering(add_to_classes, type_promotion_kind=None)
def _lower_add_to_classes(target: Any, classes: Any, shares: Any) -> Any:
    """Add the (batch, frames, columns) `shares` to the classes of their labels."""
    count, load_class, load = target.get_size()[2], classes.make_loader(), shares.make_loader()

    def additions(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        b, t, s = at
        place = ops.indirect_indexing(load_class([b, s]), count, check=False, wrap_neg=False)
        return [([b, t, place], load(at))]

    return scatter_into(lower_realized(target), shares.get_size(), additions, BatchParallelScatter)
