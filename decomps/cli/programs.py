"""`decomps check` and `decomps lower`."""

import functools
import sys
from pathlib import Path
from typing import Any

import click
import torch

import decomps
from decomps.checking.text import Section, first_line, printable
from decomps.cli import loading
from decomps.cli.console import (
    Misuse,
    json_option,
    print_json,
    print_section,
    quietly,
    replacing,
    require_writable,
    table_option,
)
from decomps.core.graphs import op_nodes


@click.command()
@click.argument("model")
@table_option
@click.option("--inference", is_flag=True, help="Check the forward pass only.")
@click.option("--dynamic", is_flag=True, help="Trace with symbolic sizes.")
@click.option(
    "--scripts",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Write a script for each wrong entry, which reproduces its fault.",
)
@json_option
def check(
    model: str,
    table: str | None,
    inference: bool,
    dynamic: bool,
    scripts: Path | None,
    as_json: bool,
) -> None:
    """Compare a lowered step with eager, and name the wrong entries.

    MODEL is a .pt2 file, or package.module:factory, where factory() returns (model, inputs).
    Loading a .pt2 file can run code: open only files that you trust.

    A difference, a wrong entry, and an op left over that was not kept are findings.
    """
    with quietly():
        entries = loading.table(table)
        function, inputs, kwargs = loading.model_and_inputs(model)
        entries = entries if table else loading.table(None)  # the model may have registered more
        try:
            report = decomps.check(
                function, inputs, entries, kwargs=kwargs, backward=not inference, dynamic=dynamic
            )
        except decomps.InputError as error:
            raise Misuse(error) from error
    click.echo(report.to_json() if as_json else report)
    if scripts is not None:
        _write_scripts(scripts, report.scripts)
    is_unlowered = any(each.reason != "kept" for each in report.leftovers)
    sys.exit(1 if not report.ok or is_unlowered else 0)


def _write_scripts(folder: Path, scripts: dict[Any, str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Misuse(f"cannot make the folder {folder}: {error.strerror}") from error
    for op, source in scripts.items():
        with replacing(folder / f"reproduce_{str(op).replace('.', '_')}.py") as draft:
            draft.write_text(source, encoding="utf-8")


class _NotWritten(Exception):
    pass


@click.command()
@click.argument("source", metavar="IN.pt2", type=click.Path(path_type=Path))
@click.option("-o", "--output", metavar="OUT.pt2", required=True, type=click.Path(path_type=Path))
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
@json_option
def lower(
    source: Path,
    output: Path,
    keep: tuple[str, ...],
    extra: tuple[str, ...],
    supported: Path | None,
    unroll: int | None,
    as_json: bool,
) -> None:
    """Lower an exported program, verify it on its example inputs, and write it.

    Ops are separated by commas, spaces or lines, in any usual spelling: add, aten::add,
    torch.ops.aten.add.Tensor. Loading a .pt2 file can run code: open only files that you trust.

    A result that differs is a finding, and nothing is written. Ops left over are a finding too,
    but the program is written.
    """
    from decomps.frontends.export import lower_with

    require_writable(output)
    problem = None
    leftovers: dict[Any, str] = {}
    with quietly():
        program = loading.program(source)
        args, kwargs = loading.example_inputs(program, source)
        targets = None if supported is None else loading.op_file(supported)
        try:
            table = decomps.table(
                loading.op_options(keep),
                loading.op_options(extra),
                supported=targets,
                unroll=unroll,
            )
        except ValueError as error:
            raise Misuse(error) from error
        original, _ = _step(program, args, kwargs, Misuse)
        try:
            with replacing(output) as draft:
                try:
                    lowered, leftovers = lower_with(program, table)
                    with draft.open("wb") as file:
                        torch.export.save(lowered, file)
                    with draft.open("rb") as saved:
                        reloaded = torch.export.load(saved)
                except OSError:
                    raise
                except Exception as error:
                    raise _NotWritten(f"lowering failed: {first_line(error)}") from error
                _verify(reloaded, _step(reloaded, args, kwargs, _NotWritten)[1], original, table)
        except _NotWritten as error:
            problem = str(error)

    if as_json:
        left = [{"op": str(op), "reason": reason} for op, reason in leftovers.items()]
        print_json(
            {"written": None if problem else str(output), "error": problem, "leftovers": left}
        )
    elif problem:
        click.echo(printable(f"Nothing written: {problem}"), err=True)
    else:
        click.echo(printable(f"Wrote {output}, verified on its example inputs."))
        if leftovers:
            print_section(Section("Left over", ("op", "why"), [*leftovers.items()]))
    sys.exit(1 if problem or leftovers else 0)


def _step(program: Any, args: Any, kwargs: Any, failure: type[Exception]) -> tuple[Any, Any]:
    from decomps.checking.running import Step

    try:
        step = Step(program.module(), args, kwargs, backward=False)
        return step, step.in_eager()
    except Exception as error:
        raise failure(f"the program fails on its example inputs: {first_line(error)}") from error


def _verify(program: Any, got: Any, original: Any, table: Any) -> None:
    from decomps.verify import calls, comparison

    nodes = list(op_nodes(program.graph_module))
    precision = comparison.coarsest(calls.tensors_in([node.meta.get("val") for _, node in nodes]))
    is_random = any(calls.is_random(op) for op, _ in nodes)
    rerun = functools.partial(original.as_reference, choices=table)
    want = {name: value for name, value in rerun().items() if name.startswith("output")}
    for name, problem in comparison.differences([got], want, rerun, precision)[0].items():
        if not (is_random and "values differ" in problem):
            raise _NotWritten(f"the lowered program differs: {name}: {problem}")
