"""Lowering an exported program."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import Node

from decomps.core import context, selection
from decomps.core.diagnostics import (
    LeftoverWarning,
    Loss,
    LoweringError,
    TargetWarning,
    recording,
    report_loss,
)
from decomps.core.graphs import op_nodes
from decomps.core.options import Options, is_complex_view
from decomps.ir import strides
from decomps.ir.editor import GraphEditor, functional
from decomps.ir.splicing import Table, retrace
from decomps.lowering import tables
from decomps.lowering.targets import TargetLike
from decomps.passes.legalize import (
    assertions,
    complex_pairs,
    devices,
    dtypes,
    float8,
    retracing,
    sparse_pairs,
)
from decomps.passes.legalize.legality import misfit, obstacles
from decomps.passes.legalize.unrolling import is_loop, unroll_loops
from decomps.passes.memory import bounds
from decomps.passes.simplify import cleanup
from decomps.runtimes.protocol import Runtime
from metas.checks import FLOATS
from metas.schemas import Ops

_DEPTH = 8
"""An entry may bring back a dtype that was replaced; none nests deeper than this."""


def lower(
    exported_program: ExportedProgram,
    keep: Ops = (),
    lower: Ops = (),
    *,
    supported: Ops | None = None,
    unroll: int | None = None,
    target: TargetLike | None = None,
    max_size: int | None = None,
) -> ExportedProgram:
    """A new program in Core ATen, or in the ops of `target`, which loads and runs with plain torch.

    The arguments are those of `decomps.table`. `max_size` bounds every size that has no bound.
    Without a target, a `LeftoverWarning` names any op that had to stay. With one, that is a
    `LoweringError`, and a `TargetWarning` tells what the program gave up.
    """
    require_program(exported_program)
    table = tables.table(keep, lower, supported=supported, unroll=unroll, target=target)
    with recording() as diagnostics:
        lowered, leftovers = lower_with(exported_program, table, max_size)
    if leftovers:
        listed = ", ".join(f"{op} ({reason})" for op, reason in leftovers.items())
        warnings.warn(f"could not lower {listed}", LeftoverWarning, stacklevel=2)
    for loss in diagnostics.losses:
        warnings.warn(loss, TargetWarning, stacklevel=2)
    return lowered


def require_program(program: object) -> None:
    if not isinstance(program, ExportedProgram):
        kind = type(program).__name__
        raise TypeError(f"expected an ExportedProgram, got {kind}; call torch.export.export first")


def lower_with(
    program: ExportedProgram, table: Mapping[Any, Any], max_size: int | None = None
) -> tuple[ExportedProgram, dict[OpOverload, str]]:
    """The lowered program, and why each op stayed that the table did not mean to keep."""
    options = selection.options_of(table)
    with (
        recording() as diagnostics,
        context.using(
            reads_bases_only=True,
            may_train=any(
                "attention" in op.name() and "backward" in op.name() for op in _ops(program)
            ),
        ),
    ):
        declined = diagnostics.declined
        lowered = _prepared(program, options, max_size).run_decompositions(dict(table))
        if options.target is not None:
            return _for_target(GraphEditor(lowered), table, options, declined, max_size), {}
        # Export leaves a composite op whole if it also has a kernel, as `silu_backward` does.
        passed_over = {op for op in _ops(lowered) if op in table and op not in declined}
        splits_complex = any(map(is_complex_view, options.lower))
        if passed_over or splits_complex or max_size is not None:
            editor = GraphEditor(lowered)
            for node in [node for node in editor.nodes() if node.target in passed_over]:
                retrace(editor, node, table)
            if splits_complex and complex_pairs.has_complex(editor):
                complex_pairs.to_real(editor, table, keeps_signature=False)
            if max_size is not None:
                bounds.bound_sizes(editor, max_size)
            cleanup.drop_dead_code(editor)
            retracing.lift_constants(editor)
            lowered = editor.finish()
    reasons = selection.why_left(_ops(lowered), table, options, declined)
    return lowered, {op: reason for op, reason in reasons.items() if reason != "kept"}


def _ops(program: ExportedProgram) -> list[OpOverload]:
    return [op for op, _ in op_nodes(program.graph_module)]


def _without_sparse(editor: GraphEditor, options: Options) -> ExportedProgram:
    """Without a target, what cannot be replaced stays on torch's sparse kernels."""
    try:
        sparse_pairs.to_pairs(editor)
    except LoweringError as error:
        if options.target is not None:
            raise
        warnings.warn(f"the sparse tensors stay: {error}", LeftoverWarning, stacklevel=5)
        return editor.program
    return editor.finish()


def _prepared(program: ExportedProgram, options: Options, max_size: int | None) -> ExportedProgram:
    program = devices.on_the_cpu(program) if isinstance(options.target, Runtime) else program
    program = program if max_size is None else bounds.with_own_symbols(program)
    editor = GraphEditor(program)
    if sparse_pairs.has_sparse_within(editor):
        editor = GraphEditor(program := _without_sparse(editor, options))
    if options.target is not None:
        # Entries choose limits and steps by the dtype, so they must see the one that will run.
        floats = dtypes.dtypes_in(editor).intersection(FLOATS)
        if substitutes := dtypes.substitutes_for(options.target.dtypes, floats):
            editor = GraphEditor(functional(program))
            dtypes.replace_dtypes(editor, substitutes)
    retracing.lift_constants(editor)
    retracing.separate_sizes(editor)
    if not options.expects(strides.STRIDED[0]):
        strides.read_from_bases(editor)
    if max_size is not None:
        bounds.bound_sizes(editor, max_size)
    return editor.finish()


def _refit(
    editor: GraphEditor, table: Table, options: Options, changed: Collection[Node] = ()
) -> None:
    """Ask the table again about what a pass has changed, and about what export passed over."""
    if not options.expects(strides.STRIDED[0]):
        strides.read_from_bases(editor)
    for node in editor.nodes():
        if node.target in table and (node in changed or misfit(node, options)):
            retrace(editor, node, table)


def _for_target(
    editor: GraphEditor, table: Table, options: Options, declined: Any, max_size: int | None
) -> ExportedProgram:
    target = options.target
    assert target is not None
    for node in list(target.unfused(editor)) if isinstance(target, Runtime) else ():
        if node.target not in options.keep:
            retrace(editor, node, table, table[node.target].function)  # type: ignore[attr-defined]
    if options.unroll is not None and any(map(is_loop, editor.nodes())):
        unroll_loops(editor, table, options.unroll)
    if not target.checks and (dropped := assertions.drop_checks(editor, hints=target.ops)):
        text = f"{target.name} has no run-time checks, so these are gone: {'; '.join(dropped)}"
        report_loss(text, Loss.CHECKS)
    cleanup.drop_dead_code(editor)
    _refit(editor, table, options, float8.emulate(editor, table, target.dtypes))
    if not (target.complex and options.keeps_complex_signature) and complex_pairs.has_complex(
        editor
    ):
        complex_pairs.to_real(editor, table, options.keeps_complex_signature)
    for _ in range(_DEPTH):
        substitutes = dtypes.substitutes_for(target.dtypes, dtypes.real_dtypes_in(editor))
        if not (substitutes and (changed := dtypes.replace_dtypes(editor, substitutes))):
            break
        _refit(editor, table, options, changed)
    if max_size is not None:
        bounds.bound_sizes(editor, max_size)
    if not target.checks:
        assertions.drop_checks(editor, hints=target.ops)
    retracing.lift_constants(editor)
    cleanup.simplify(editor)
    if found := list(obstacles(editor, options, declined)):
        raise LoweringError(*found)
    if isinstance(target, Runtime):
        retracing.separate_sizes(editor)  # merging may have left two sizes with one source
        target.adapt(editor)
    return editor.finish()
