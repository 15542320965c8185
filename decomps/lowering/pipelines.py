"""The passes that lower an exported program, chosen by the target."""

from collections.abc import Iterator

import torch
from torch.export import ExportedProgram

from decomps.core import selection
from decomps.core.options import Options, is_complex_view
from decomps.core.target import Target
from decomps.ir import strides
from decomps.ir.editor import GraphEditor, require_program
from decomps.ir.splicing import Table
from decomps.lowering.tables import table_with
from decomps.lowering.targets import TargetLike, find_target
from decomps.passes.legalize import (
    assertions,
    branches,
    buffers,
    complex_pairs,
    devices,
    dtypes,
    failures,
    float8,
    input_checks,
    legality,
    retracing,
    sizes,
    sparse_pairs,
    unrolling,
)
from decomps.passes.memory import bounds
from decomps.passes.pipeline import Pass, PassLike, Pipeline
from decomps.passes.simplify import attention, cleanup
from metas.schemas import Ops


def lower(
    exported_program: ExportedProgram,
    keep: Ops = (),
    lower: Ops = (),
    *,
    supported: Ops | None = None,
    unroll: int | None = None,
    target: TargetLike | None = None,
    max_size: int | None = None,
    checks: bool = True,
) -> ExportedProgram:
    """A new program in Core ATen, or in the ops of `target`, which loads and runs with plain torch.

    The arguments are those of `decomps.table`. `max_size` bounds every size that has no bound.
    With `checks=False`, the run-time checks are taken out, and a bad input may give any result.
    Without a target, a `LeftoverWarning` names any op that had to stay. With one, that is a
    `LoweringError`, and a `TargetWarning` tells what the program gave up.
    """
    require_program(exported_program)
    passes = pipeline(
        keep,
        lower,
        supported=supported,
        unroll=unroll,
        target=target,
        max_size=max_size,
        checks=checks,
    )
    result = passes.run(exported_program)
    result.warn(stacklevel=2)
    return result.program


def pipeline(
    keep: Ops = (),
    lower: Ops = (),
    *,
    supported: Ops | None = None,
    unroll: int | None = None,
    target: TargetLike | None = None,
    max_size: int | None = None,
    checks: bool = True,
) -> Pipeline:
    """The passes that `decomps.lower` runs with these arguments."""
    backend = None if target is None else find_target(target)
    options = selection.parse_options(keep, lower, supported, unroll, backend)
    return pipeline_with(options, table_with(options), max_size, checks)


def pipeline_with(
    options: Options, table: Table, max_size: int | None = None, checks: bool = True
) -> Pipeline:
    passes = [*_before_decomposing(options, max_size)]
    if checks and options.target is not None:
        passes += [input_checks.check_operands]
    passes += [Pass.of(legality.decompose, table=table)]
    if (target := options.target) is None:
        passes += [assertions.drop_checks] * (not checks)
        return Pipeline([*passes, *_to_core_aten(options, max_size)])
    passes += _to_target(target, options, max_size, checks)
    chosen = target.choose_passes(Pipeline(passes))
    if not isinstance(chosen, Pipeline):
        raise TypeError(f"the passes of {target.name} must be a Pipeline, got {chosen!r}")
    return chosen


def _before_decomposing(options: Options, max_size: int | None) -> Iterator[PassLike]:
    target = options.target
    if target is not None and target.cpu_only:
        yield devices.move_to_cpu
    if max_size is not None:
        yield bounds.copy_symbols
    yield Pass.of(sparse_pairs.replace_sparse_tensors, required=target is not None)
    if target is not None:
        yield Pass.of(dtypes.replace_floats, allowed=target.dtypes)
    yield buffers.size_observers
    yield buffers.merge_tied_buffers
    if target is not None and not options.expects(attention.ATTENTION):
        yield attention.group_attention_heads
    yield retracing.lift_constants
    yield retracing.separate_sizes
    if not options.expects(strides.STRIDED[0]):
        yield strides.read_from_bases
    if max_size is not None:
        yield Pass.of(bounds.bound_sizes, max_size=max_size)


def _to_core_aten(options: Options, max_size: int | None) -> Iterator[PassLike]:
    yield legality.decompose_composites
    if any(map(is_complex_view, options.lower)):
        yield Pass.of(complex_pairs.to_real, keeps_signature=False)
    if max_size is not None:
        yield Pass.of(bounds.bound_sizes, "bound_new_sizes", max_size=max_size)
    yield GraphEditor.eliminate_dead_code
    yield Pass.of(retracing.lift_constants, "lift_new_constants")
    yield Pass.of(legality.list_leftovers, options=options)


def _to_target(
    target: Target, options: Options, max_size: int | None, checks: bool
) -> Iterator[PassLike]:
    yield input_checks.declare_fixed_sizes
    if options.unroll is not None:
        yield Pass.of(unrolling.unroll_loops, limit=options.unroll)
    if not target.branches:
        yield branches.merge_branches
    if not checks:
        yield Pass.of(assertions.drop_checks, target=target)
    else:
        yield Pass.of(input_checks.check_sizes, target=target)
    yield Pass.of(sizes.legalize_sizes, target=target)
    yield GraphEditor.eliminate_dead_code
    yield Pass.of(float8.emulate_float8, options=options)
    yield Pass.of(legality.legalize_ops, options=options)
    if not (target.complex and options.keeps_complex_signature):
        yield Pass.of(complex_pairs.to_real, keeps_signature=options.keeps_complex_signature)
    yield Pass.of(dtypes.legalize_dtypes, "replace_dtypes", options=options)
    if max_size is not None:
        yield Pass.of(bounds.bound_sizes, "bound_new_sizes", max_size=max_size)
    if not checks:
        yield Pass.of(assertions.drop_checks, "drop_new_checks", target=target)
    elif not target.checks:
        yield Pass.of(failures.keep_checks, target=target)
        if torch.int64 not in target.dtypes:
            yield Pass.of(dtypes.legalize_dtypes, "replace_new_dtypes", options=options)
    yield Pass.of(retracing.lift_constants, "lift_new_constants")
    yield cleanup.simplify
    yield Pass.of(retracing.separate_sizes, "separate_merged_sizes")
    yield retracing.unify_sizes
    yield Pass.of(legality.check_legality, options=options)
