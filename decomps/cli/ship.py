"""`decomps ship`."""

import contextlib
import sys
from pathlib import Path

import click

import decomps
from decomps.checking.text import printable
from decomps.cli import loading
from decomps.cli.console import (
    Misuse,
    NotWritten,
    checks_option,
    json_option,
    print_json,
    quietly,
    stage,
    target_options,
)
from decomps.core import selection
from decomps.core.files import staging
from decomps.lowering.tables import table_with
from decomps.lowering.targets import runtime_names


@click.command()
@click.argument("factory", metavar="MODULE:FACTORY")
@click.option("-o", "--output", metavar="FOLDER", required=True, type=click.Path(path_type=Path))
@target_options
@click.option(
    "--steps",
    type=click.IntRange(min=1),
    help="How many steps to compare with eager's. Default: those of two updates.",
)
@checks_option
@json_option
def ship(
    factory: str,
    output: Path,
    target: str | None,
    max_size: int | None,
    timeout: float,
    steps: int | None,
    checks: bool,
    as_json: bool,
) -> None:
    """Write a training step for a runtime, after some steps there have agreed with eager's.

    FACTORY returns what `decomps.training_step` does, or (model, inputs, optimizer). FOLDER gets
    the runtime's file, state.safetensors and step.json. After a finding, nothing is written.
    """
    from decomps.bundle.steps import STEP
    from decomps.checking.lowering_check import LoweringCheck
    from decomps.checking.training_check import TrainingCheck, batches_for

    if target is None:
        raise Misuse(f"name a runtime with --target: one of {', '.join(runtime_names())}")
    with quietly():
        runtime = loading.runtime(target)
        options = selection.parse_options(target=runtime)
        try:
            with contextlib.suppress(NotWritten), staging(output, f"{STEP}.json") as scratch:
                with stage("Tracing"):
                    step = loading.training_step(factory)
                batches = batches_for(step, None, None, steps or 2 * step._step_function.accumulate)
                lowering = LoweringCheck(
                    options, table_with(options), max_size, timeout, stage, checks
                )
                if not (report := TrainingCheck(step, lowering, runtime).run(batches, scratch)).ok:
                    raise NotWritten
        except (decomps.TrainingError, decomps.InputError) as error:
            raise Misuse(error) from error
        except OSError as error:
            raise Misuse(f"cannot write {output}: {error.strerror or error}") from error
    if as_json:
        print_json(report.to_dict() | {"written": str(output) if report.ok else None})
    elif report.ok:
        verified = f"verified with {runtime.name} over {len(batches)} steps"
        click.echo(printable(f"Wrote {output}, {verified} on its example batch."))
        for note in [*report.notes, *(f"No longer checked: {each}" for each in report.unchecked)]:
            click.echo(printable(note))
    else:
        click.echo(f"Nothing written.\n{report}", err=True)
    sys.exit(0 if report.ok else 1)
