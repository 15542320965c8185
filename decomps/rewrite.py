"""The passes of `decomps.lower(program, target=...)`, one by one.

Each returns a new program, and leaves the one that it gets as it was.
"""

import contextlib
import warnings
from collections.abc import Iterator

from torch.export import ExportedProgram

from decomps.blocks.storage import reading_bases_only
from decomps.core.losses import LoweringError, Obstacle, TargetWarning, recording_losses
from decomps.core.target import Dtypes, parse_dtypes
from decomps.frontends import aot, export
from decomps.passes import assertions, bounds, cleanup, complex_pairs, dtypes, retracing, unrolling
from decomps.passes.assertions import unchecked
from decomps.passes.programs import Draft, functional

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
def _editing(program: ExportedProgram) -> Iterator[Draft]:
    export.require_program(program)
    with recording_losses() as losses:
        draft = Draft(functional(program))
        yield draft
        cleanup.drop_dead_code(draft)
        retracing.lift_constants(draft)
    for loss in losses:
        warnings.warn(loss, TargetWarning, stacklevel=4)


def to_real(program: ExportedProgram) -> ExportedProgram:
    """Core ATen without complex tensors. Inputs and outputs get a last dimension of size 2."""
    table = aot.table()
    with _editing(export.lower(program)) as draft, reading_bases_only():
        complex_pairs.to_real(draft, table, keeps_signature=False)
    return draft.finish()


def unroll_loops(program: ExportedProgram, limit: int = 512) -> ExportedProgram:
    """Without `while_loop`, `scan` and `map`. Constants must decide the number of their steps."""
    with _editing(program) as draft:
        unrolling.unroll_loops(draft, {}, limit)
    reason = f"it is not known to end within {limit} steps"
    advice = "Count its steps with a constant, or lower the original program with `unroll`"
    if left := [
        Obstacle.at(node, reason, advice) for node in draft.nodes() if unrolling.is_loop(node)
    ]:
        raise LoweringError(*left)
    return draft.finish()


def replace_dtypes(program: ExportedProgram, allowed: Dtypes) -> ExportedProgram:
    """With each real dtype that is not `allowed` replaced by the nearest of its kind that is."""
    with _editing(program) as draft:
        present = dtypes.real_dtypes_in(draft)
        dtypes.replace_dtypes(draft, dtypes.substitutes_for(parse_dtypes(allowed), present))
    return draft.finish()


def drop_checks(program: ExportedProgram) -> ExportedProgram:
    """Without run-time checks. `unchecked` lists them."""
    with _editing(program) as draft:
        assertions.drop_checks(draft)
    return draft.finish()


def bound_sizes(program: ExportedProgram, max_size: int) -> ExportedProgram:
    """With `max_size` as the bound of every size that has none."""
    export.require_program(program)
    with _editing(bounds.with_own_symbols(program)) as draft:
        bounds.bound_sizes(draft, max_size)
    return draft.finish()


def simplify(program: ExportedProgram) -> ExportedProgram:
    """With constants computed, and without repeated work, needless copies and dead code."""
    with _editing(program) as draft:
        cleanup.simplify(draft)
    return draft.finish()
