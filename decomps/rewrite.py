"""The main passes of `decomps.lower(program, target=...)`, as functions of a program.

Each returns a new program, and leaves the one that it gets as it was.
"""

from torch.export import ExportedProgram

from decomps.core.diagnostics import LoweringError, Obstacle
from decomps.core.target import Dtypes, parse_dtypes
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import is_loop
from decomps.lowering.pipelines import lower
from decomps.passes.legalize import assertions, dtypes, retracing, unrolling
from decomps.passes.legalize.assertions import checks, unchecked
from decomps.passes.memory import bounds
from decomps.passes.pipeline import Pass, PassLike, Pipeline
from decomps.passes.simplify import cleanup

__all__ = [
    "bound_sizes",
    "checks",
    "drop_checks",
    "replace_dtypes",
    "simplify",
    "to_real",
    "unchecked",
    "unroll_loops",
]


def _apply(program: ExportedProgram, *passes: PassLike) -> ExportedProgram:
    tidying = GraphEditor.eliminate_dead_code, retracing.lift_constants
    result = Pipeline([retracing.functionalize, *passes, *tidying]).run(program)
    result.warn(stacklevel=3)
    return result.program


def to_real(program: ExportedProgram) -> ExportedProgram:
    """Core ATen without complex tensors. Inputs and outputs get a last dimension of size 2."""
    return lower(program, lower=["view_as_complex", "view_as_real"])


def unroll_loops(program: ExportedProgram, limit: int = 512) -> ExportedProgram:
    """Without `while_loop`, `scan` and `map`. Constants must decide the number of their steps."""

    def refuse_loops(editor: GraphEditor) -> None:
        reason = f"it is not known to end within {limit} steps"
        advice = "Count its steps with a constant, or lower the original program with `unroll`"
        if left := [Obstacle.at(node, reason, advice) for node in editor.nodes() if is_loop(node)]:
            raise LoweringError(*left)

    unroll = Pass.of(unrolling.unroll_loops, limit=limit)
    drop_unused = Pass.of(GraphEditor.eliminate_dead_code, "drop_unused_loops")
    return _apply(program, unroll, drop_unused, refuse_loops)


def replace_dtypes(program: ExportedProgram, allowed: Dtypes) -> ExportedProgram:
    """With each real dtype that is not `allowed` replaced by the nearest of its kind that is."""
    return _apply(program, Pass.of(dtypes.replace_missing, allowed=parse_dtypes(allowed)))


def drop_checks(program: ExportedProgram) -> ExportedProgram:
    """Without run-time checks. `unchecked` lists them."""
    return _apply(program, assertions.drop_checks)


def bound_sizes(program: ExportedProgram, max_size: int) -> ExportedProgram:
    """With `max_size` as the bound of every size that has none."""
    return _apply(program, bounds.copy_symbols, Pass.of(bounds.bound_sizes, max_size=max_size))


def simplify(program: ExportedProgram) -> ExportedProgram:
    """With constants computed, and without repeated work, needless copies and dead code."""
    return _apply(program, cleanup.simplify)
