"""The passes of `decomps.lower(program, target=...)`, one by one.

Each returns a new program, and leaves the one that it gets as it was.
"""

import contextlib
import warnings
from collections.abc import Iterator

from torch.export import ExportedProgram

from decomps.core import context
from decomps.core.diagnostics import LoweringError, Obstacle, TargetWarning, recording
from decomps.core.target import Dtypes, parse_dtypes
from decomps.ir.editor import GraphEditor, functional
from decomps.lowering import export, tables
from decomps.passes.legalize import assertions, complex_pairs, dtypes, retracing, unrolling
from decomps.passes.legalize.assertions import unchecked
from decomps.passes.memory import bounds
from decomps.passes.simplify import cleanup

__all__ = [
    "bound_sizes",
    "drop_checks",
    "replace_dtypes",
    "simplify",
    "to_real",
    "unchecked",
    "unroll_loops",
]


@contextlib.contextmanager
def _editing(program: ExportedProgram) -> Iterator[GraphEditor]:
    export.require_program(program)
    with recording() as diagnostics:
        editor = GraphEditor(functional(program))
        yield editor
        cleanup.drop_dead_code(editor)
        retracing.lift_constants(editor)
    for loss in diagnostics.losses:
        warnings.warn(loss, TargetWarning, stacklevel=4)


def to_real(program: ExportedProgram) -> ExportedProgram:
    """Core ATen without complex tensors. Inputs and outputs get a last dimension of size 2."""
    table = tables.table()
    with _editing(export.lower(program)) as editor, context.using(reads_bases_only=True):
        complex_pairs.to_real(editor, table, keeps_signature=False)
    return editor.finish()


def unroll_loops(program: ExportedProgram, limit: int = 512) -> ExportedProgram:
    """Without `while_loop`, `scan` and `map`. Constants must decide the number of their steps."""
    with _editing(program) as editor:
        unrolling.unroll_loops(editor, {}, limit)
    reason = f"it is not known to end within {limit} steps"
    advice = "Count its steps with a constant, or lower the original program with `unroll`"
    if left := [
        Obstacle.at(node, reason, advice) for node in editor.nodes() if unrolling.is_loop(node)
    ]:
        raise LoweringError(*left)
    return editor.finish()


def replace_dtypes(program: ExportedProgram, allowed: Dtypes) -> ExportedProgram:
    """With each real dtype that is not `allowed` replaced by the nearest of its kind that is."""
    with _editing(program) as editor:
        present = dtypes.real_dtypes_in(editor)
        dtypes.replace_dtypes(editor, dtypes.substitutes_for(parse_dtypes(allowed), present))
    return editor.finish()


def drop_checks(program: ExportedProgram) -> ExportedProgram:
    """Without run-time checks. `unchecked` lists them."""
    with _editing(program) as editor:
        assertions.drop_checks(editor)
    return editor.finish()


def bound_sizes(program: ExportedProgram, max_size: int) -> ExportedProgram:
    """With `max_size` as the bound of every size that has none."""
    export.require_program(program)
    with _editing(bounds.with_own_symbols(program)) as editor:
        bounds.bound_sizes(editor, max_size)
    return editor.finish()


def simplify(program: ExportedProgram) -> ExportedProgram:
    """With constants computed, and without repeated work, needless copies and dead code."""
    with _editing(program) as editor:
        cleanup.simplify(editor)
    return editor.finish()
