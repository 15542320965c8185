"""Finding the nodes that a backend does not run, and rewriting or refusing them."""

from collections.abc import Collection, Iterator

import torch
from torch._ops import OpOverload
from torch.fx import Node

from decomps.core import selection
from decomps.core.diagnostics import (
    Declined,
    LoweringError,
    NeedsLoop,
    Obstacle,
    innermost_recorder,
    report_loss,
)
from decomps.core.options import Options, is_bookkeeping, is_complex_view
from decomps.core.target import Refusal, Target, refusal
from decomps.ir import strides
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import fake_arguments, is_loop
from decomps.ir.splicing import Table
from decomps.passes.memory import bounds
from metas.schemas import bind


def decompose(editor: GraphEditor, table: Table) -> None:
    """Applies the table, and makes the graph functional."""
    complete = selection.with_late_entries(table)
    editor.reset(editor.finish().run_decompositions(complete))
    editor.table = complete


def decompose_composites(editor: GraphEditor) -> None:
    """Applies the table to the ops that export leaves whole, such as `silu_backward`."""
    declined = set(innermost_recorder().declined)
    for node in editor.nodes():
        if node.target in editor.table and node.target not in declined:
            editor.retrace(node)


def list_leftovers(editor: GraphEditor, options: Options) -> None:
    """Reports the ops that stayed though they are neither Core ATen nor kept."""
    ops = {node.target for node in editor.nodes() if isinstance(node.target, OpOverload)}
    recorder = innermost_recorder()
    reasons = selection.why_left(ops, editor.table, options, recorder.declined)
    recorder.leftovers |= {op: why for op, why in reasons.items() if why != selection.KEPT}


def _why_illegal(node: Node, options: Options) -> Refusal | None:
    op, target = node.target, options.target
    if target is None or not isinstance(op, OpOverload) or op in options.keep:
        return None
    if is_bookkeeping(op) and (not is_complex_view(op) or target.complex or op in target.ops):
        return None
    if op in options.lower:
        return Refusal()
    named = bind(op, *fake_arguments(node))
    if op is torch.ops.aten._to_copy.default and named["self"].dtype == torch.int64:
        # An op that gives indices can give only int64, whatever the target's dtypes are.
        return refusal(target, op, named, None if torch.int64 in target.dtypes else torch.int32)
    return refusal(target, op, named)


def legalize_ops(editor: GraphEditor, options: Options, changed: Collection[Node] = ()) -> None:
    """Applies the table again to each call that the target does not run."""
    if not options.expects(strides.STRIDED[0]):
        strides.read_from_bases(editor)
    for node in editor.nodes():
        if node.target in editor.table and (node in changed or _why_illegal(node, options)):
            editor.retrace(node)


def check_legality(editor: GraphEditor, options: Options) -> None:
    """Raises LoweringError if anything is left that the target does not run."""
    if found := list(_obstacles(editor, options)):
        raise LoweringError(*found)


def _is_left_to_the_runtime(op: OpOverload, target: Target) -> bool:
    """An op of another library was never probed, but the installed runtime may have it."""
    if op.namespace == "aten" or op in target.ops or not target.has_op(op):
        return False
    report_loss(f"{op} is left to {target.name}, where it was never compared with eager")
    return True


def _advice(op: OpOverload, declined: Declined | None) -> str:
    if isinstance(declined, NeedsLoop):
        return "Give its sizes a static value or a bound, or raise `unroll`"
    return (
        f'Give it an entry with `decomps.register`, or pass keep="{op}" if the backend does run it'
    )


def _obstacles(editor: GraphEditor, options: Options) -> Iterator[Obstacle]:
    target = options.target
    assert target is not None
    for node in editor.nodes():
        op = node.target
        if isinstance(op, OpOverload):
            if (refused := _why_illegal(node, options)) and not _is_left_to_the_runtime(op, target):
                declined = innermost_recorder().declined.get(op)
                fact = "it is to be lowered" if op in options.lower else f"{target.name} {refused}"
                cause = f"its entry declines, as {declined}" if declined else None
                text = f"{fact}, and {cause or 'it has no decomposition'}"
                yield Obstacle.at(node, text, _advice(op, declined))
        elif is_loop(node) and not target.loops:
            text = f"{target.name} has no loops, and this one may exceed {options.unroll} steps"
            yield Obstacle.at(node, text, "Count its steps with a constant, or raise `unroll`")
    for node, _, _ in bounds.unbounded(editor) if target.plans_memory else ():
        text = f"{target.name} plans its memory, and this gives a size that has no bound"
        yield Obstacle.at(node, text, "Pass `max_size`, or state a bound with `torch._check`")
