"""What still keeps a lowered program from running on its target."""

import contextlib
from collections.abc import Iterator

import torch
from torch._ops import OpOverload
from torch.fx import Node

from decomps.core.entry import Reasons
from decomps.core.losses import Obstacle, note_loss
from decomps.core.request import Request, is_bookkeeping, is_complex_view
from decomps.core.target import refusal
from decomps.passes import bounds
from decomps.passes.programs import Draft
from decomps.passes.splicing import values
from decomps.passes.unrolling import is_loop
from decomps.targets.runtime import MissingRuntime, Runtime
from metas.schemas import bind


def misfit(node: Node, request: Request) -> str | None:
    """Why the target does not run this node."""
    op, target = node.target, request.target
    if target is None or not isinstance(op, OpOverload) or op in request.keep:
        return None
    if is_bookkeeping(op) and (not is_complex_view(op) or target.complex or op in target.ops):
        return None
    if op in request.lower:
        return "it is to be lowered"
    named = bind(op, *values(node))
    if op is torch.ops.aten._to_copy.default and named["self"].dtype == torch.int64:
        # An op that gives indices can give only these, whatever the target's dtypes are.
        return refusal(target, op, named, None if torch.int64 in target.dtypes else torch.int32)
    return refusal(target, op, named)


def _is_claimed(node: Node, request: Request) -> bool:
    """An op of another library, for which the installed runtime has something."""
    target, op = request.target, node.target
    if isinstance(target, Runtime) and isinstance(op, OpOverload) and op not in target.ops:
        with contextlib.suppress(MissingRuntime):
            target.versions()
            if op.namespace != "aten" and target.lists(op):
                note_loss(f"{op} is left to {target.name}, where it was never compared with eager")
                return True
    return False


def _advice(op: object, declined: str | None) -> str:
    if declined and "loop" in declined:
        return "Give its sizes a static value or a bound, or raise `unroll`"
    return (
        f'Give it an entry with `decomps.register`, or pass keep="{op}" if the backend does run it'
    )


def obstacles(draft: Draft, request: Request, declined: Reasons) -> Iterator[Obstacle]:
    target = request.target
    assert target is not None
    for node in draft.nodes():
        if (reason := misfit(node, request)) and not _is_claimed(node, request):
            why = declined.get(node.target)  # type: ignore[call-overload]
            cause = f"its entry declines, as {why}" if why else "it has no decomposition"
            text = f"{reason.replace('it does', f'{target.name} does')}, and {cause}"
            yield Obstacle.at(node, text, _advice(node.target, why))
        elif is_loop(node) and not target.loops:
            text = f"{target.name} has no loops, and this one may exceed {request.unroll} steps"
            yield Obstacle.at(node, text, "Count its steps with a constant, or raise `unroll`")
    for node, _, _ in bounds.unbounded(draft) if target.plans_memory else ():
        text = f"{target.name} plans its memory, and this gives a size that has no bound"
        yield Obstacle.at(node, text, "Pass `max_size`, or state a bound with `torch._check`")
