"""Lowering an exported program."""

import warnings
from collections.abc import Collection, Mapping
from typing import Any

from torch._ops import OpOverload
from torch.export import ExportedProgram
from torch.fx import Node

from decomps.blocks.blockwise_attention import only_for_training
from decomps.blocks.storage import reading_bases_only
from decomps.core import selection
from decomps.core.entry import Reasons, recording_declines
from decomps.core.graphs import op_nodes
from decomps.core.losses import (
    DroppedChecks,
    LoweringError,
    TargetWarning,
    note_loss,
    recording_losses,
)
from decomps.core.request import Request, is_complex_view
from decomps.frontends import aot
from decomps.passes import (
    assertions,
    bounds,
    cleanup,
    complex_pairs,
    devices,
    dtypes,
    float8,
    retracing,
    sparse_pairs,
    strides,
)
from decomps.passes.programs import Draft, functional
from decomps.passes.splicing import Table, retrace
from decomps.passes.unrolling import is_loop, unroll_loops
from decomps.targets.catalogue import TargetLike
from decomps.targets.obstacles import misfit, obstacles
from decomps.targets.runtime import Runtime
from metas.checks import FLOATS
from metas.schemas import Ops

_DEPTH = 8
"""An entry may bring back a dtype that was replaced; none nests deeper than this."""


class LeftoverWarning(UserWarning):
    """Some ops of a lowered program are neither Core ATen nor among those to keep."""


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
    table = aot.table(keep, lower, supported=supported, unroll=unroll, target=target)
    with recording_losses() as losses:
        lowered, leftovers = lower_with(exported_program, table, max_size)
    if leftovers:
        listed = ", ".join(f"{op} ({reason})" for op, reason in leftovers.items())
        warnings.warn(f"could not lower {listed}", LeftoverWarning, stacklevel=2)
    for loss in losses:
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
    request = selection.request_of(table)
    with recording_declines() as declined, reading_bases_only(), only_for_training(_ops(program)):
        lowered = _prepared(program, request, max_size).run_decompositions(dict(table))
        if request.target is not None:
            return _for_target(Draft(lowered), table, request, declined, max_size), {}
        # Export leaves a composite op whole if it also has a kernel, as `silu_backward` does.
        passed_over = {op for op in _ops(lowered) if op in table and op not in declined}
        splits_complex = any(map(is_complex_view, request.lower))
        if passed_over or splits_complex or max_size is not None:
            draft = Draft(lowered)
            for node in [node for node in draft.nodes() if node.target in passed_over]:
                retrace(draft, node, table)
            if splits_complex and complex_pairs.has_complex(draft):
                complex_pairs.to_real(draft, table, keeps_signature=False)
            if max_size is not None:
                bounds.bound_sizes(draft, max_size)
            cleanup.drop_dead_code(draft)
            retracing.lift_constants(draft)
            lowered = draft.finish()
    reasons = selection.why_left(_ops(lowered), table, declined)
    return lowered, {op: reason for op, reason in reasons.items() if reason != "kept"}


def _ops(program: ExportedProgram) -> list[OpOverload]:
    return [op for op, _ in op_nodes(program.graph_module)]


def _without_sparse(draft: Draft, request: Request) -> ExportedProgram:
    """Without a target, what cannot be replaced stays on torch's sparse kernels."""
    try:
        sparse_pairs.to_pairs(draft)
    except LoweringError as error:
        if request.target is not None:
            raise
        warnings.warn(f"the sparse tensors stay: {error}", LeftoverWarning, stacklevel=5)
        return draft.program
    return draft.finish()


def _prepared(program: ExportedProgram, request: Request, max_size: int | None) -> ExportedProgram:
    program = devices.on_the_cpu(program) if isinstance(request.target, Runtime) else program
    program = program if max_size is None else bounds.with_own_symbols(program)
    draft = Draft(program)
    if sparse_pairs.has_sparse_within(draft):
        draft = Draft(program := _without_sparse(draft, request))
    if request.target is not None:
        # Entries choose limits and steps by the dtype, so they must see the one that will run.
        floats = dtypes.dtypes_in(draft).intersection(FLOATS)
        if substitutes := dtypes.substitutes_for(request.target.dtypes, floats):
            draft = Draft(functional(program))
            dtypes.replace_dtypes(draft, substitutes)
    retracing.lift_constants(draft)
    retracing.separate_sizes(draft)
    if not request.expects(strides.STRIDED[0]):
        strides.read_from_bases(draft)
    if max_size is not None:
        bounds.bound_sizes(draft, max_size)
    return draft.finish()


def _refit(draft: Draft, table: Table, request: Request, changed: Collection[Node] = ()) -> None:
    """Ask the table again about what a pass has changed, and about what export passed over."""
    if not request.expects(strides.STRIDED[0]):
        strides.read_from_bases(draft)
    for node in draft.nodes():
        if node.target in table and (node in changed or misfit(node, request)):
            retrace(draft, node, table)


def _for_target(
    draft: Draft, table: Table, request: Request, declined: Reasons, max_size: int | None
) -> ExportedProgram:
    target = request.target
    assert target is not None
    for node in list(target.unfused(draft)) if isinstance(target, Runtime) else ():
        if node.target not in request.keep:
            retrace(draft, node, table, table[node.target].function)  # type: ignore[attr-defined]
    if request.unroll is not None and any(map(is_loop, draft.nodes())):
        unroll_loops(draft, table, request.unroll)
    if not target.checks and (dropped := assertions.drop_checks(draft, hints=target.ops)):
        text = f"{target.name} has no run-time checks, so these are gone: {'; '.join(dropped)}"
        note_loss(DroppedChecks(text))
    cleanup.drop_dead_code(draft)
    _refit(draft, table, request, float8.emulate(draft, table, target.dtypes))
    if not (target.complex and request.has_complex_ends) and complex_pairs.has_complex(draft):
        complex_pairs.to_real(draft, table, request.has_complex_ends)
    for _ in range(_DEPTH):
        substitutes = dtypes.substitutes_for(target.dtypes, dtypes.real_dtypes_in(draft))
        if not (substitutes and (changed := dtypes.replace_dtypes(draft, substitutes))):
            break
        _refit(draft, table, request, changed)
    if max_size is not None:
        bounds.bound_sizes(draft, max_size)
    if not target.checks:
        assertions.drop_checks(draft, hints=target.ops)
    retracing.lift_constants(draft)
    cleanup.simplify(draft)
    if found := list(obstacles(draft, request, declined)):
        raise LoweringError(*found)
    if isinstance(target, Runtime):
        retracing.separate_sizes(draft)  # merging may have left two sizes with one source
        target.adapt(draft)
    return draft.finish()
