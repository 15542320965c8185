"""Loops whose graphs do not grow with the number of steps.

A body gets every tensor that it uses as an argument: a traced loop cannot close over tensors or
over symbolic sizes.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from decomps.blocks.indexing import arange
from decomps.core.diagnostics import NeedsLoop
from decomps.core.entry import current_options
from metas.checks import Size, upper_bound
from metas.compat import tracing

Step = int | Tensor
"""An int in an unrolled loop, and else a 0-D tensor."""
State = tuple[Tensor, ...]
Body = Callable[..., Sequence[Tensor]]

_BLOCK = 32
_DEFAULT_UNROLL = 4
"""The default limit for unrolling, which covers the matrices of geometry."""


def may_loop() -> bool:
    return current_options().unroll is None


def is_unrolled(steps: Size | Tensor) -> bool:
    """Whether the number of steps is known, and within the limit for unrolling."""
    is_known = isinstance(steps, int) or (
        isinstance(steps, torch.SymInt) and steps.node.expr.is_number
    )
    limit = current_options().unroll
    return is_known and int(steps) <= (_DEFAULT_UNROLL if limit is None else limit)


def max_steps(steps: Size | Tensor) -> int | None:
    """The bound of a symbolic number of steps, if a target without loops can unroll that many."""
    options = current_options()
    if options.target is None or options.unroll is None or isinstance(steps, Tensor):
        return None
    bound = upper_bound(steps)
    return bound if bound is not None and bound <= options.unroll else None


def decline_unless_loopable(steps: Size | Tensor) -> None:
    """An entry with a loop calls this first, since it can decline only before it emits an op."""
    if not (is_unrolled(steps) or may_loop() or max_steps(steps) is not None):
        count = steps if isinstance(steps, int) else "an unknown number of"
        raise NeedsLoop(
            f"it needs a loop of {count} steps, and unroll is {current_options().unroll}"
        )


def while_loop(
    condition: Callable[..., Tensor], body: Body, state: Sequence[Tensor], given: Sequence[Tensor]
) -> State:
    """`while condition(*state, *given): state = body(*state, *given)`."""
    if not may_loop():
        raise NeedsLoop("it needs a loop whose length is not known, and unroll is set")
    if not tracing.is_tracing() and tracing.active_fake_mode() is None:
        while condition(*state, *given):
            state = body(*state, *given)
        return tuple(state)
    from torch._higher_order_ops.while_loop import while_loop_op

    def fresh(tensors: Sequence[Tensor]) -> State:
        # A loop's inputs and outputs must not alias one another, nor change their strides.
        return tuple(t.clone(memory_format=torch.contiguous_format) for t in tensors)

    with tracing.allow_scalar_outputs(tracing.active_fake_mode()):
        return tuple(
            while_loop_op(
                lambda *tensors: condition(*tensors).clone(),
                lambda *tensors: fresh(body(*tensors)),
                fresh(state),  # type: ignore[arg-type]
                fresh(given),
            )
        )


def for_loop(
    steps: Size | Tensor, body: Body, state: Sequence[Tensor], given: Sequence[Tensor] = ()
) -> State:
    """`for step in range(steps): state = body(step, *state, *given)`."""
    decline_unless_loopable(steps)
    if is_unrolled(steps):
        for step in range(int(steps)):
            state = body(step, *state, *given)
        return tuple(state)
    zero = state[0].new_zeros((), dtype=torch.int64)
    if (most := max_steps(steps)) is not None:
        count = zero + steps
        for step in range(most):  # a step too many repeats the last one, and is ignored
            moved = body((count - 1).clamp(0, step), *state, *given)
            state = [torch.where(step < count, *pair) for pair in zip(moved, state, strict=True)]
        return tuple(state)
    final = while_loop(
        lambda step, *rest: step < rest[-1],
        lambda step, *rest: (step + 1, *body(step, *rest[:-1])),
        (zero, *state),
        (*given, zero + steps),
    )
    return final[1:]


def slice_at(tensor: Tensor, step: Step, dim: int = 0) -> Tensor:
    """The slice number `step`, with its dimension kept."""
    if isinstance(step, int):
        return tensor.narrow(dim, step, 1)
    return tensor.index_select(dim, step.view(1))


def recurrence(
    step: Callable[..., Tensor], initial: Tensor, inputs: Tensor, given: Sequence[Tensor] = ()
) -> Tensor:
    """Every state of `state = step(state, inputs[t], *given)`, stacked.

    A functional write copies its whole buffer. So the steps fill a short block, and only full
    blocks are written into the history.
    """
    if is_unrolled(inputs.shape[0]):
        states = [initial]
        for t in range(int(inputs.shape[0])):
            states.append(step(states[-1], inputs[t], *given))
        return torch.stack(states[1:])
    if (most := max_steps(inputs.shape[0])) is not None:
        padded = inputs.index_select(0, arange(most, inputs).clamp(max=inputs.shape[0] - 1))
        return recurrence(step, initial, padded, given).index_select(
            0, arange(inputs.shape[0], inputs)
        )

    def one_step(t: Tensor, state: Tensor, block: Tensor, *rest: Tensor) -> State:
        start, inputs, *given = rest
        state = step(state, slice_at(inputs, start + t).squeeze(0), *given)
        return state, block.index_put((t.view(1),), state[None])

    def one_block(b: Tensor, state: Tensor, history: Tensor, *rest: Tensor) -> State:
        length, inputs, *given = rest
        start = b * _BLOCK
        block = state.new_zeros((_BLOCK, *state.shape))
        steps = (length - start).clamp(max=_BLOCK)
        state, block = for_loop(steps, one_step, (state, block), (start, inputs, *given))
        return state, history.index_put((start + arange(_BLOCK, state),), block)

    frames = inputs.shape[0]
    length = initial.new_full((), frames, dtype=torch.int64)
    blocks = torch.div(length + (_BLOCK - 1), _BLOCK, rounding_mode="floor")
    history = initial.new_zeros((frames + _BLOCK, *initial.shape))
    return for_loop(blocks, one_block, (initial, history), (length, inputs, *given))[1][:frames]


def ceil_log2(size: Size) -> int:
    """How often the largest `size` must be halved to reach 1. No dimension is longer than 2^31."""
    bound = upper_bound(size)
    return max((1 << 31 if bound is None else bound) - 1, 0).bit_length()


def doubling(
    limit: Size, body: Body, state: Sequence[Tensor], given: Sequence[Tensor] = ()
) -> State:
    """`state = body(step, *state, *given)` for step = 1, 2, 4, ... below `limit`.

    The few steps of a known limit are unrolled, and get an int for a step. For a target without
    loops, the steps go on to the limit's upper bound, so an extra step must change nothing.
    """
    if isinstance(limit, int):
        for power in range(max(limit - 1, 0).bit_length()):
            state = body(1 << power, *state, *given)
        return tuple(state)
    one = state[0].new_ones((), dtype=torch.int64)
    if current_options().target is not None and not may_loop():
        for power in range(ceil_log2(limit)):
            state = body(one * (1 << power), *state, *given)
        return tuple(state)
    final = while_loop(
        lambda step, *rest: step < rest[-1],
        lambda step, *rest: (2 * step, *body(step, *rest[:-1])),
        (one, *state),
        (*given, one * limit),
    )
    return final[1:]
