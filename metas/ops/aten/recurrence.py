"""Two custom ops, which stand for a recurrent layer's loop over a symbolic length.

Autograd runs before any table, and cannot differentiate a loop that it does not unroll. So the
trace holds these ops, and their entries choose later between a loop and unrolled steps.

All sequences have time first. Where `active` is false, a step leaves the state as it is.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import Tensor

from metas import checks
from metas.compat import tracing
from metas.ops.aten.recurrent_cells import CELLS
from metas.registry import derivative, meta

Scan = Callable[[Callable[..., Tensor], Tensor, Tensor, Sequence[Tensor]], Tensor]
"""Every state of `state = step(state, rows[t], *given)`, stacked."""


def _check_unrolled_length(length: checks.Size) -> None:
    """Unrolling fixes a symbolic length. Other tracers guard on that, but make_fx does not."""
    if isinstance(length, torch.SymInt) and length.node.has_hint() and tracing.is_bare_make_fx():
        text = f"the recurrent layer was unrolled for a length of {length.node.hint}"
        torch.ops.aten._assert_scalar(length == length.node.hint, text)


def unrolled(
    step: Callable[..., Tensor], state: Tensor, rows: Tensor, given: Sequence[Tensor]
) -> Tensor:
    _check_unrolled_length(rows.shape[0])
    return torch.stack([state := step(state, row, *given) for row in rows.unbind()])


def _hidden(state: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return F.linear(state.narrow(-1, 0, weight.shape[1]), weight, bias)


def _joined(parts: list[Tensor], active: Tensor | None) -> Tensor:
    """A scan takes one tensor, so `active` becomes its last column."""
    parts = parts if active is None else [*parts, active[..., None].to(parts[0].dtype)]
    return torch.cat(parts, -1) if len(parts) > 1 else parts[0]


def states(
    cell: str,
    gates: Tensor,
    first: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
    active: Tensor | None,
    scan: Scan = unrolled,
) -> Tensor:
    """The state after each step."""
    has_bias, projects, is_masked = (t is not None for t in (bias, projection, active))

    def step(state: Tensor, row: Tensor, weight: Tensor, *rest: Tensor) -> Tensor:
        hidden = _hidden(state, weight, rest[0] if has_bias else None)
        gates = row[:, :-1] if is_masked else row
        new = CELLS[cell].forward_step(gates, hidden, state, rest[-1] if projects else None)
        return torch.where(row[:, -1:] > 0, new, state) if is_masked else new

    given = [t for t in (weight, bias, projection) if t is not None]
    return scan(step, first, _joined([gates], active), given)


def state_gradients(
    cell: str,
    grad: Tensor,
    gates: Tensor,
    hidden: Tensor,
    previous: Tensor,
    weight: Tensor,
    projection: Tensor | None,
    active: Tensor | None,
    scan: Scan = unrolled,
) -> Tensor:
    """The gradient that each step passes on to the state before it."""
    is_masked = active is not None

    def step(
        later: Tensor, row: Tensor, weight: Tensor, projection: Tensor | None = None
    ) -> Tensor:
        size, (count, width) = later.shape[1], weight.shape
        total, state = later + row.narrow(1, 0, size), row.narrow(1, size, size)
        gates, hidden = (row.narrow(1, 2 * size + start, count) for start in (0, count))
        grads = CELLS[cell].backward_step(total, gates, hidden, state, projection)
        earlier = grads.hidden @ weight
        earlier = F.pad(earlier, (0, size - width)) if cell == "lstm" else earlier
        earlier = earlier if grads.state is None else earlier + grads.state
        return torch.where(row[:, -1:] > 0, earlier, total) if is_masked else earlier

    rows = _joined([grad, previous, gates, hidden], active).flip(0)
    given = [t for t in (weight, projection) if t is not None]
    return scan(step, grad.new_zeros(grad.shape[1:]), rows, given).flip(0)


_library = torch.library.Library("metas", "FRAGMENT")
_library.define(
    "recurrence(str cell, Tensor gates, Tensor first, Tensor weight, Tensor? bias,"
    " Tensor? projection, Tensor? active) -> Tensor"
)
_library.define(
    "recurrence_backward(str cell, Tensor grad, Tensor gates, Tensor hidden, Tensor previous,"
    " Tensor weight, Tensor? projection, Tensor? active) -> Tensor"
)


def _shape_of_states(
    cell: str, gates: Tensor, weight: Tensor, projection: Tensor | None, active: Tensor | None
) -> tuple[checks.Size, ...]:
    checks.one_of("cell", cell, CELLS)
    checks.rank("gates", gates, 3)
    checks.rank("weight", weight, 2)
    checks.dtype("gates", gates, checks.FLOATS)
    checks.same_dtype(gates=gates, weight=weight, projection=projection)
    (length, batch, _), width = gates.shape, weight.shape[1]
    checks.require(length > 0, "the sequence must not be empty")
    size = width
    if projection is not None:
        checks.require(cell == "lstm", "only an LSTM has a projection")
        checks.shape("projection", projection, (width, size := projection.shape[-1]))
    checks.shape("weight", weight, (CELLS[cell].gate_count * size, width))
    checks.shape("gates", gates, (length, batch, weight.shape[0]))
    if active is not None:
        checks.shape("active", active, (length, batch))
        checks.dtype("active", active, (torch.bool,))
    return length, batch, width + size if cell == "lstm" else width


@meta("metas.recurrence")
def recurrence(
    cell: str,
    gates: Tensor,
    first: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    projection: Tensor | None,
    active: Tensor | None,
) -> Tensor:
    shape = _shape_of_states(cell, gates, weight, projection, active)
    checks.shape("the first state", first, shape[1:])
    checks.same_dtype(gates=gates, first=first, bias=bias)
    if bias is not None:
        checks.shape("bias", bias, weight.shape[:1])
    return gates.new_empty(shape)


@meta("metas.recurrence_backward")
def recurrence_backward(
    cell: str,
    grad: Tensor,
    gates: Tensor,
    hidden: Tensor,
    previous: Tensor,
    weight: Tensor,
    projection: Tensor | None,
    active: Tensor | None,
) -> Tensor:
    shape = _shape_of_states(cell, gates, weight, projection, active)
    checks.shape("grad", grad, shape)
    checks.shape("previous", previous, shape)
    checks.shape("hidden", hidden, gates.shape)
    checks.same_dtype(gates=gates, grad=grad, hidden=hidden, previous=previous)
    return gates.new_empty(shape)


def _kernel(check: Callable[..., Tensor], run: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def kernel(*args: object) -> Tensor:
        return check(*args).copy_(run(*args))

    return kernel


_library.impl("recurrence", _kernel(recurrence, states), "CompositeExplicitAutograd")
_library.impl(
    "recurrence_backward",
    _kernel(recurrence_backward, state_gradients),
    "CompositeExplicitAutograd",
)


@derivative(
    "metas.recurrence",
    saves=["gates", "first", "weight", "bias", "projection", "active", "output"],
    replaces="torch has no such op",
)
def recurrence_gradients(grad: Tensor, call: SimpleNamespace) -> dict[str, Tensor | None]:
    """Only the states' gradients need a loop. The others are then products over all steps."""
    length, width = grad.shape[0], call.weight.shape[1]
    previous = torch.cat([call.first[None], call.output]).narrow(0, 0, length)
    hidden = _hidden(previous, call.weight, call.bias)
    # A gradient that is differentiated again is unrolled, which fixes the length.
    backward = state_gradients if torch.is_grad_enabled() else torch.ops.metas.recurrence_backward
    passed = backward(
        call.cell, grad, call.gates, hidden, previous, call.weight, call.projection, call.active
    )
    total = grad + F.pad(passed, (0, 0, 0, 0, 0, 1)).narrow(0, 1, length)
    if call.active is not None:
        total = total.masked_fill(~call.active[..., None], 0)
    grads = CELLS[call.cell].backward_step(total, call.gates, hidden, previous, call.projection)

    def outer_sum(left: Tensor, right: Tensor) -> Tensor:
        return left.flatten(0, 1).t() @ right.flatten(0, 1)

    found = {"gates": grads.gates, "first": passed[0], "bias": grads.hidden.sum((0, 1))}
    found["weight"] = outer_sum(grads.hidden, previous.narrow(-1, 0, width))
    if call.projection is not None and grads.unprojected is not None:
        found["projection"] = outer_sum(total.narrow(-1, 0, width), grads.unprojected)
    return dict(found)
