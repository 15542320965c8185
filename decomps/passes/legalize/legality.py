"""What still keeps a lowered program from running on its target."""

import contextlib
from collections.abc import Iterator

import torch
from torch._ops import OpOverload
from torch.fx import Node

from decomps.core.diagnostics import Declined, NeedsLoop, Obstacle, report_loss
from decomps.core.options import Options, is_bookkeeping, is_complex_view
from decomps.core.target import refusal
from decomps.ir.editor import GraphEditor
from decomps.ir.splicing import values
from decomps.passes.legalize.unrolling import is_loop
from decomps.passes.memory import bounds
from decomps.runtimes.protocol import MissingRuntime, Runtime
from metas.schemas import bind


def misfit(node: Node, options: Options) -> str | None:
    """Why the target does not run this node."""
    op, target = node.target, options.target
    if target is None or not isinstance(op, OpOverload) or op in options.keep:
        return None
    if is_bookkeeping(op) and (not is_complex_view(op) or target.complex or op in target.ops):
        return None
    if op in options.lower:
        return "is asked to lower it"
    named = bind(op, *values(node))
    if op is torch.ops.aten._to_copy.default and named["self"].dtype == torch.int64:
        # An op that gives indices can give only these, whatever the target's dtypes are.
        return refusal(target, op, named, None if torch.int64 in target.dtypes else torch.int32)
    return refusal(target, op, named)


def _is_claimed(node: Node, options: Options) -> bool:
    """An op of another library, for which the installed runtime has something."""
    target, op = options.target, node.target
    if isinstance(target, Runtime) and isinstance(op, OpOverload) and op not in target.ops:
        with contextlib.suppress(MissingRuntime):
            target.versions()
            if op.namespace != "aten" and target.lists(op):
                report_loss(
                    f"{op} is left to {target.name}, where it was never compared with eager"
                )
                return True
    return False


def _advice(op: object, declined: str | None) -> str:
    if isinstance(declined, NeedsLoop):
        return "Give its sizes a static value or a bound, or raise `unroll`"
    return (
        f'Give it an entry with `decomps.register`, or pass keep="{op}" if the backend does run it'
    )


def obstacles(
    editor: GraphEditor, options: Options, declined: dict[OpOverload, Declined]
) -> Iterator[Obstacle]:
    target = options.target
    assert target is not None
    for node in editor.nodes():
        if (reason := misfit(node, options)) and not _is_claimed(node, options):
            why = declined.get(node.target)  # type: ignore[call-overload]
            cause = f"its entry declines, as {why}" if why else "it has no decomposition"
            text = f"{target.name} {reason}, and {cause}"
            yield Obstacle.at(node, text, _advice(node.target, why))
        elif is_loop(node) and not target.loops:
            text = f"{target.name} has no loops, and this one may exceed {options.unroll} steps"
            yield Obstacle.at(node, text, "Count its steps with a constant, or raise `unroll`")
    for node, _, _ in bounds.unbounded(editor) if target.plans_memory else ():
        text = f"{target.name} plans its memory, and this gives a size that has no bound"
        yield Obstacle.at(node, text, "Pass `max_size`, or state a bound with `torch._check`")
