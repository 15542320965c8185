"""`decomps tune`."""

import dataclasses
import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import torch
from torch.export import ExportedProgram

import decomps
from decomps.checking.progress import stage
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
)
from decomps.inductor import policy
from decomps.inductor.policy import local as local_policy
from decomps.inductor.policy.row import Row

_FIGURES = ("width", "size", "kernel_ms", "inductor_ms", "ours_ms", "memory")


def _earlier_rows(file: Path) -> local_policy.Machines:
    try:
        return local_policy.read(file) if file.is_file() else {}
    except local_policy.BadPolicyFile as error:
        raise Misuse(f"cannot add to {file}: {error}. Remove it, or name another") from error


def _destination(output: Path | None) -> Path:
    file = output or local_policy.path()
    if file is None:
        raise Misuse(f"{local_policy.VARIABLE} is set to nothing, so name a file with --output")
    if output is None:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Misuse(f"cannot write {file}: {error.strerror}") from error
    require_writable(file)
    _earlier_rows(file)
    return file


def _step_of(spec: str) -> Callable[[], Any]:
    from decomps.inductor.tuning.calls import forward_and_backward

    model, args, kwargs = loading.model_and_inputs(spec)
    if isinstance(model, decomps.TrainingStep):
        args, kwargs = model.program.example_inputs
        model = model.program
    model = model.module() if isinstance(model, ExportedProgram) else model
    args = args if isinstance(args, tuple | list) else (args,)
    return functools.partial(forward_and_backward, model, *args, **kwargs or {})


def _add(file: Path, row: Row) -> None:
    """Each row is saved at once, so that an interrupted run keeps it and the next row uses it."""
    with replacing(file) as draft:
        machines = local_policy.with_row(_earlier_rows(file), row)
        draft.write_text(local_policy.text(machines), encoding="utf-8")
    os.environ[local_policy.VARIABLE] = str(file)
    policy.rows.cache_clear()


def _print_rows(rows: Sequence[Row]) -> None:
    cells = [
        [row.ops[0], row.dtype, *(str(getattr(row, name) or "-") for name in _FIGURES), row.choice]
        for row in rows
    ]
    title = f"{local_policy.this_machine()}; threads: {rows[0].threads}"
    print_section(Section(title, ["op", "dtype", *_FIGURES, "choice"], cells))


@click.command()
@click.argument("model", metavar="MODEL")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help=f"Default: ${local_policy.VARIABLE}, or else ~/.cache/decomps/policy.json.",
)
@click.option("--threads", type=click.IntRange(min=1), help="As many as the model will run with.")
@json_option
def tune(model: str, output: Path | None, threads: int | None, as_json: bool) -> None:
    """Measure on this machine which of a model's ops `backend="decomps"` should decompose.

    MODEL is a .pt2 file, or MODULE:FACTORY as for `check`. Its ops are timed at its own widths,
    sizes and dtypes. Rows that the file has for other ops or machines stay.
    """
    file, is_read = _destination(output), output in (None, local_policy.path())
    rows, failures = [], []
    with quietly():
        from decomps.inductor.tuning import calls, comparison

        step = _step_of(model)
        torch.set_num_threads(threads or torch.get_num_threads())
        try:
            with stage("Running the model"):
                found = [call for call in calls.calls_of(step) if call[1].device == "cpu"]
        except Exception as error:
            raise Misuse(f"{model} fails in eager: {first_line(error)}") from error
        jobs = calls.distinct(found)
        for number, (case, row) in enumerate(jobs, 1):
            name = f"{row.ops[0]}, {row.dtype}, width {row.width}"
            try:
                with stage(f"[{number}/{len(jobs)}] {name}"):
                    rows.append(comparison.measure(case, row))
            except Exception as error:
                failures.append(f"Not measured: {name}: {first_line(error)}")
            else:
                _add(file, rows[-1])
    if as_json:
        listed = [{"choice": row.choice, **dataclasses.asdict(row)} for row in rows]
        print_json({"rows": listed, "failures": failures, "written": str(file) if rows else None})
    elif not jobs:
        click.echo("Nothing to tune: on the CPU, the model calls no op that the policy decides.")
    elif rows:
        _print_rows(rows)
        hint = "" if is_read else f" The backend reads it if {local_policy.VARIABLE} names it."
        click.echo(printable(f"Wrote {file}.{hint}"))
    for failure in failures:
        click.echo(printable(failure), err=True)
    sys.exit(1 if failures else 0)
