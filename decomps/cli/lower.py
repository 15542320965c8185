"""`decomps lower`."""

import contextlib
import dataclasses
import functools
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import torch
from torch.export import ExportedProgram

import decomps
from decomps.bundle.methods import Method
from decomps.checking.progress import stage
from decomps.checking.text import Section, first_line, printable
from decomps.cli import loading
from decomps.cli.console import (
    Misuse,
    NotWritten,
    checks_option,
    json_option,
    print_json,
    print_section,
    quietly,
    replacing,
    require_writable,
    target_options,
)
from decomps.core import selection
from decomps.core.target import Target
from decomps.lowering.tables import table_with
from decomps.runtimes.discovery import runtime_for_suffix, runtime_of
from decomps.runtimes.protocol import Runtime, run_from_file

if TYPE_CHECKING:
    from decomps.checking.lowering_check import LoweringCheck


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
@click.option("--passes", "lists_passes", is_flag=True, help="List the passes, with their times.")
@target_options
@checks_option
@json_option
def lower(
    source: Path,
    output: Path,
    keep: tuple[str, ...],
    extra: tuple[str, ...],
    supported: Path | None,
    unroll: int | None,
    lists_passes: bool,
    target: str | None,
    max_size: int | None,
    timeout: float,
    checks: bool,
    as_json: bool,
) -> None:
    """Lower an exported program, verify it on its example inputs, and write it.

    If OUT has a runtime's suffix, such as .onnx, .pte or .vmfb, the program is converted, and
    verified on that runtime.

    Ops are separated by commas, spaces or lines, in any usual spelling: add, aten::add,
    torch.ops.aten.add.Tensor. Loading a .pt2 file can run code: open only files that you trust.

    A result that differs is a finding, and nothing is written. Ops left over are a finding too;
    without a target, the program is written all the same.
    """
    from decomps.checking.lowering_check import LoweringCheck

    require_writable(output)
    with quietly():
        backend, runtime = _destination(target, output)
        program = loading.program(source)
        inputs = loading.example_inputs(program, source)
        listed = None if supported is None else loading.op_file(supported)
        try:
            ops = loading.op_options(keep), loading.op_options(extra)
            options = selection.parse_options(*ops, listed, unroll, backend)
        except ValueError as error:
            raise Misuse(error) from error
        progress: Any = contextlib.nullcontext if backend is None else stage
        job = _Job(LoweringCheck(options, table_with(options), max_size, timeout, progress, checks))
        try:
            with replacing(output) as scratch:
                job.write(program, inputs, scratch, runtime)
        except NotWritten as error:
            job.problems = list(error.args)
    if lists_passes and not as_json:
        times = [(name, f"{seconds:.3f}") for name, seconds in job.seconds.items()]
        print_section(Section("Passes", ("pass", "seconds"), times))
    _tell(job, output, runtime, as_json)
    sys.exit(1 if job.problems or job.leftovers else 0)


def _destination(name: str | None, output: Path) -> tuple[Target | None, Runtime | None]:
    """The target, and the runtime whose file is to be written. The suffix can name both."""
    target, suffix = loading.target(name, runs=False), output.suffix.lower()
    if (runtime := runtime_of(target)) is None or runtime.suffix != suffix:
        runtime = None if suffix == ".pt2" else runtime_for_suffix(suffix)
    if runtime is None:
        return target, None
    if target not in (None, runtime):
        raise Misuse(f"{output.suffix} is the file of {runtime.name}, but the target is {name}")
    return runtime, loading.runtime(runtime.name)


@dataclasses.dataclass
class _Job:
    check: "LoweringCheck"
    problems: list[str] = dataclasses.field(default_factory=list)
    leftovers: dict[Any, str] = dataclasses.field(default_factory=dict)
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)

    def write(
        self, program: ExportedProgram, inputs: tuple[Any, Any], path: Path, runtime: Runtime | None
    ) -> None:
        from decomps.checking.lowering_check import reporting_on
        from decomps.checking.running import ModelRun

        try:
            original = ModelRun(program.module(), *inputs, backward=False)
            original.in_eager()
        except Exception as error:
            raise Misuse(f"the program fails on its example inputs: {first_line(error)}") from error
        lowered, report = self._lowered(program, None if runtime else path), self.check.report
        convert = None
        if runtime:
            named = Method.stateless(lowered)
            ports = named.inputs, named.outputs
            convert = functools.partial(run_from_file, runtime, path, ports=ports)
        try:
            with reporting_on(runtime, report):
                self.check.compare(lowered, original, convert, finds_node=False)
        except OSError:
            raise
        except Exception as error:
            text = f"the program fails on its example inputs: {first_line(error)}"
            raise NotWritten(text) from error
        differences = [f"{name}: {problem}" for name, problem in report.differences.items()]
        if fault := report.runtime_fault:
            problem = f"differs in {differences[0]}" if differences else f"fails: {fault}"
            hint = f"`decomps check --target {report.target}` finds the node"
            raise NotWritten(f"{report.target} {problem}", hint)
        if differences:
            raise NotWritten(f"the lowered program differs: {differences[0]}")

    def _lowered(self, program: ExportedProgram, path: Path | None) -> ExportedProgram:
        """If there is a path, the program is saved there, and returned as it loads again."""
        try:
            result = self.check.lower(program)
            self.leftovers, self.seconds = result.leftovers, result.seconds
            if path is None:
                return result.program
            with path.open("wb") as file:
                torch.export.save(result.program, file)
            with path.open("rb") as saved:
                return torch.export.load(saved)
        except OSError:
            raise
        except decomps.LoweringError as error:
            raise NotWritten(*map(str, error.obstacles)) from error
        except Exception as error:
            raise NotWritten(f"lowering failed: {first_line(error)}") from error


def _tell(job: _Job, output: Path, runtime: Runtime | None, as_json: bool) -> None:
    report = job.check.report
    if as_json:
        print_json(
            {
                "written": None if job.problems else str(output),
                "error": "\n".join(job.problems) or None,
                "leftovers": [{"op": str(op), "reason": why} for op, why in job.leftovers.items()],
                "notes": report.notes,
                "unchecked": report.unchecked,
                "passes": job.seconds,
            }
        )
    elif job.problems:
        click.echo("Nothing written: " + "\n".join(map(printable, job.problems)), err=True)
    else:
        how = f"with {runtime.name} " if runtime else ""
        click.echo(printable(f"Wrote {output}, verified {how}on its example inputs."))
        for note in report.notes:
            click.echo(printable(f"Note: {note}"))
        sections = [
            Section("Left over", ("op", "why"), [*job.leftovers.items()]),
            Section("No longer checked", ("check",), [(each,) for each in report.unchecked]),
        ]
        for section in (each for each in sections if each.rows):
            print_section(section)
