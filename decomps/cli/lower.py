"""`decomps lower`."""

import contextlib
import dataclasses
import sys
from pathlib import Path
from typing import Any

import click
import torch
from torch.export import ExportedProgram

import decomps
from decomps.checking.text import Section, first_line, printable
from decomps.cli import loading
from decomps.cli.console import (
    Misuse,
    NotWritten,
    json_option,
    print_json,
    print_section,
    quietly,
    replacing,
    require_writable,
    stage,
    target_options,
)
from decomps.core.diagnostics import other_than_checks, recording
from decomps.core.target import Target
from decomps.ir import signatures
from decomps.lowering.targets import RUNTIMES
from decomps.passes.legalize import assertions
from decomps.runtimes.isolation import RuntimeFailure, in_a_child
from decomps.runtimes.protocol import Runtime


@click.command()
@click.argument("source", metavar="IN.pt2", type=click.Path(path_type=Path))
@click.option("-o", "--output", metavar="OUT", required=True, type=click.Path(path_type=Path))
@click.option("--keep", multiple=True, metavar="OPS", help="Ops to leave as they are.")
@click.option("--lower", "extra", multiple=True, metavar="OPS", help="Core ops to break down too.")
@click.option(
    "--supported",
    metavar="FILE",
    type=click.Path(path_type=Path),
    help="The ops that the backend runs; all others are lowered as far as they can be.",
)
@click.option(
    "--unroll",
    metavar="SIZE",
    type=click.IntRange(min=0),
    help="Emit no loop: unroll static sizes up to this, and leave the other ops as they are.",
)
@target_options
@json_option
def lower(
    source: Path,
    output: Path,
    keep: tuple[str, ...],
    extra: tuple[str, ...],
    supported: Path | None,
    unroll: int | None,
    target: str | None,
    max_size: int | None,
    timeout: float,
    as_json: bool,
) -> None:
    """Lower an exported program, verify it on its example inputs, and write it.

    If OUT ends in .onnx, .pte or .vmfb, the program is converted, and verified on that runtime.

    Ops are separated by commas, spaces or lines, in any usual spelling: add, aten::add,
    torch.ops.aten.add.Tensor. Loading a .pt2 file can run code: open only files that you trust.

    A result that differs is a finding, and nothing is written. Ops left over are a finding too;
    without a target, the program is written all the same.
    """
    require_writable(output)
    with quietly():
        backend, runtime = _destination(target, output)
        program = loading.program(source)
        inputs = loading.example_inputs(program, source)
        listed = None if supported is None else loading.op_file(supported)
        try:
            ops = loading.op_options(keep), loading.op_options(extra)
            table = decomps.table(*ops, supported=listed, unroll=unroll, target=backend)
        except ValueError as error:
            raise Misuse(error) from error
        job = _Job(program, inputs, table, max_size, timeout, shows_progress=backend is not None)
        try:
            with replacing(output) as draft:
                job.write(draft, runtime)
        except NotWritten as error:
            job.problems = list(error.args)
    _tell(job, output, runtime, as_json)
    sys.exit(1 if job.problems or job.leftovers else 0)


def _destination(target: str | None, output: Path) -> tuple[Target | None, Runtime | None]:
    """The target, and the runtime whose file is to be written. The suffix can name both."""
    runtimes: list[Any] = [decomps.find_target(name) for name in RUNTIMES]
    runtime: Any = next((each for each in runtimes if each.suffix == output.suffix.lower()), None)
    backend = loading.target(target or (runtime and runtime.name), runs=False)
    if runtime is not None and target not in (None, runtime.name):
        raise Misuse(f"{output.suffix} is the file of {runtime.name}, but the target is {target}")
    if runtime is not None:
        loading.target(runtime.name, runs=True)
    return backend, runtime


@dataclasses.dataclass
class _Job:
    program: ExportedProgram
    inputs: tuple[Any, Any]
    table: dict[Any, Any]
    max_size: int | None
    seconds: float
    shows_progress: bool
    problems: list[str] = dataclasses.field(default_factory=list)
    leftovers: dict[Any, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    unchecked: list[str] = dataclasses.field(default_factory=list)

    def _stage(self, text: str) -> contextlib.AbstractContextManager[None]:
        return stage(text) if self.shows_progress else contextlib.nullcontext()

    def write(self, draft: Path, runtime: Runtime | None) -> None:
        from decomps.checking import in_torch as in_torch
        from decomps.checking.running import ModelRun

        try:
            original = ModelRun(self.program.module(), *self.inputs, backward=False)
            original.in_eager()
        except Exception as error:
            raise Misuse(f"the program fails on its example inputs: {first_line(error)}") from error
        with self._stage("Lowering"):
            lowered = self._lowered(None if runtime else draft)
        with self._stage("Comparing with the original"):
            try:
                found = in_torch.differences(lowered, original, self.table)
            except Exception as error:
                text = f"the program fails on its example inputs: {first_line(error)}"
                raise NotWritten(text) from error
        for name, problem in found.items():
            raise NotWritten(f"the lowered program differs: {name}: {problem}")
        if runtime is not None:
            taken = in_torch.as_the_target_takes(self.inputs, self.table)
            self._convert(lowered, signatures.flat_tensors(lowered, *taken), runtime, draft)

    def _lowered(self, path: Path | None) -> ExportedProgram:
        """If there is a path, as it loads from there."""
        from decomps.lowering.export import lower_with

        try:
            with recording() as diagnostics:
                lowered, self.leftovers = lower_with(self.program, self.table, self.max_size)
            self.notes = other_than_checks(diagnostics.losses)
            self.unchecked = assertions.unchecked(lowered)
            if path is None:
                return lowered
            with path.open("wb") as file:
                torch.export.save(lowered, file)
            with path.open("rb") as saved:
                return torch.export.load(saved)
        except OSError:
            raise
        except decomps.LoweringError as error:
            raise NotWritten(*map(str, error.obstacles)) from error
        except Exception as error:
            raise NotWritten(f"lowering failed: {first_line(error)}") from error

    def _convert(self, lowered: ExportedProgram, inputs: Any, runtime: Runtime, path: Path) -> None:
        from decomps.checking.on_runtime import Trial

        self.notes += runtime.version_notes()
        flat = signatures.on_flat_tensors(lowered)
        hint = f"`decomps check --target {runtime.name}` finds the node"
        try:
            with self._stage(f"Converting {len(flat.graph.nodes)} nodes for {runtime.name}"):
                in_a_child(lambda: runtime.save(flat, path), self.seconds)
            with self._stage(f"Running on {runtime.name}"):
                found = Trial(
                    lambda _: runtime.runner(path, flat), flat, inputs, self.seconds
                ).differences(flat)
        except RuntimeFailure as failure:
            raise NotWritten(f"{runtime.name} fails: {failure}", hint) from failure
        for place, problem in found.items():
            raise NotWritten(f"output {place} differs on {runtime.name}: {problem}", hint)


def _tell(job: _Job, output: Path, runtime: Runtime | None, as_json: bool) -> None:
    if as_json:
        print_json(
            {
                "written": None if job.problems else str(output),
                "error": "\n".join(job.problems) or None,
                "leftovers": [{"op": str(op), "reason": why} for op, why in job.leftovers.items()],
                "notes": job.notes,
                "unchecked": job.unchecked,
            }
        )
    elif job.problems:
        click.echo("Nothing written: " + "\n".join(map(printable, job.problems)), err=True)
    else:
        how = f"with {runtime.name} " if runtime else ""
        click.echo(printable(f"Wrote {output}, verified {how}on its example inputs."))
        for note in job.notes:
            click.echo(printable(f"Note: {note}"))
        sections = [
            Section("Left over", ("op", "why"), [*job.leftovers.items()]),
            Section("No longer checked", ("check",), [(each,) for each in job.unchecked]),
        ]
        for section in (each for each in sections if each.rows):
            print_section(section)
