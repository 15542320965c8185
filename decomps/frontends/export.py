"""Lowering an exported program."""

import warnings
from collections.abc import Mapping
from typing import Any

from torch._ops import OpOverload
from torch.export import ExportedProgram

from decomps.core import selection
from decomps.core.entry import recording_declines
from decomps.core.graphs import op_nodes
from decomps.frontends import aot
from decomps.passes import inlining, retracing
from decomps.passes.programs import Draft
from metas.schemas import Ops


class LeftoverWarning(UserWarning):
    """Some ops of a lowered program are neither Core ATen nor among those to keep."""


def lower(
    exported_program: ExportedProgram,
    keep: Ops = (),
    lower: Ops = (),
    *,
    supported: Ops | None = None,
    unroll: int | None = None,
) -> ExportedProgram:
    """A new program in Core ATen, which loads and runs with plain torch.

    The arguments are those of `decomps.table`. A `LeftoverWarning` names any op that had to stay.
    """
    if not isinstance(exported_program, ExportedProgram):
        kind = type(exported_program).__name__
        raise TypeError(f"expected an ExportedProgram, got {kind}; call torch.export.export first")
    table = aot.table(keep, lower, supported=supported, unroll=unroll)
    lowered, leftovers = lower_with(exported_program, table)
    if leftovers:
        listed = ", ".join(f"{op} ({reason})" for op, reason in leftovers.items())
        warnings.warn(f"could not lower {listed}", LeftoverWarning, stacklevel=2)
    return lowered


def lower_with(
    program: ExportedProgram, table: Mapping[Any, Any]
) -> tuple[ExportedProgram, dict[OpOverload, str]]:
    """The lowered program, and why each op stayed that the table did not mean to keep."""
    draft = Draft(program)
    retracing.lift_constants(draft)
    retracing.separate_sizes(draft)
    with recording_declines() as declined:
        lowered = draft.finish().run_decompositions(dict(table))
        if passed_over := {op for op in _ops(lowered) if op in table and op not in declined}:
            draft = Draft(lowered)
            inlining.inline_entries(draft, passed_over, table)
            lowered = draft.finish()
    reasons = selection.why_left(_ops(lowered), table, declined)
    return lowered, {op: reason for op, reason in reasons.items() if reason != "kept"}


def _ops(program: ExportedProgram) -> list[OpOverload]:
    return [op for op, _ in op_nodes(program.graph_module)]
