"""`decomps.save`."""

import contextlib
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from decomps.bundle.sharing import Sources, make_bundle
from decomps.checking.bundle_check import BundleCheck, example_batches
from decomps.checking.lowering_check import LoweringCheck
from decomps.checking.progress import stage
from decomps.checking.report import Report, RuntimeFault
from decomps.core import files, selection
from decomps.core.diagnostics import Loss, TargetWarning
from decomps.lowering import tables
from decomps.lowering.targets import TargetLike
from decomps.runtimes import folders
from decomps.runtimes.discovery import NotARuntime, find_runtime
from decomps.runtimes.isolation.client import RuntimeFailure
from decomps.runtimes.protocol import Runtime
from decomps.training.errors import TrainingError
from metas.compat import tracing


class VerificationError(RuntimeError):
    """The methods do not run on the runtime, or differ from eager there. `report` tells how."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report


@tracing.comparing()
def save(
    methods: Sources,
    folder: str | os.PathLike[str],
    target: TargetLike,
    *,
    max_size: int | None = None,
    options: Mapping[str, Any] | None = None,
    checks: bool = True,
    calls: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
    timeout: float = 1800,
) -> Report:
    """Write methods that share a state into `folder`, once they have agreed with eager on `target`.

    `methods` is an exported program, a training step, or a dict of either by name. `options` go to
    the runtime's converter, and `max_size` and `checks` are those of `decomps.lower`. `calls` is
    how often each method is called on its example inputs; with 0, nothing is verified.

    The folder is replaced whole or not at all. A state that was changed there is replaced only with
    `overwrite`.
    """
    if calls is not None and (not isinstance(calls, int) or calls < 0):
        raise ValueError(f"calls must be 0 or more, got {calls!r}")
    runtime, path = _runtime(target, options), Path(folder)
    if not overwrite:
        folders.require_replaceable(path)
    tables.apply_patches()
    bundle, chosen = make_bundle(methods), selection.parse_options(target=runtime)
    shown: Any = stage if progress else contextlib.nullcontext
    lowering = LoweringCheck(chosen, tables.table_with(chosen), max_size, timeout, shown, checks)
    check, report = BundleCheck(bundle, lowering, runtime), lowering.report
    with files.scratch_beside(path) as new:
        _write(check, runtime, calls, new)
        if not report.ok:
            raise VerificationError(report)
        if not overwrite:
            folders.require_replaceable(path, [file.name for file in new.iterdir()])
        files.replace_files(new, path, folders.shipped_files(path), folders.INDEX)
    for loss in check.losses:
        warnings.warn(loss, TargetWarning, stacklevel=3)
    return report


def _runtime(target: TargetLike, options: Mapping[str, Any] | None) -> Runtime:
    try:
        runtime = find_runtime(target)
    except NotARuntime as error:
        advice = "For any other converter, use `decomps.lower(program, target=...)`"
        raise TrainingError(f"{error}. {advice}") from None
    return runtime.with_options(options) if options else runtime


def _write(check: BundleCheck, runtime: Runtime, calls: int | None, folder: Path) -> None:
    report, is_default = check.report, runtime.options == runtime.default_options
    report.target = runtime.name
    if calls == 0:
        report.notes.append("Nothing was verified.")
    elif is_default or runtime.runs_here():
        check.run(example_batches(check.bundle, calls), folder)
        return
    else:
        check.target = runtime.with_options(runtime.default_options)
        text = "Only a build for the exporting machine was verified, as this one cannot run there."
        check.losses[text] = Loss.OTHER
        report.notes.append(text)
        check.run(example_batches(check.bundle, calls))
    try:
        if report.ok:
            check.convert(runtime, folder)
    except RuntimeFailure as failure:
        report.runtime_fault = RuntimeFault(str(failure))
