"""`decomps ship`."""

import sys
from pathlib import Path
from typing import Any

import click

import decomps
from decomps.checking.text import printable
from decomps.cli import loading
from decomps.cli.console import (
    Misuse,
    checks_option,
    json_option,
    print_json,
    quietly,
    target_options,
)
from decomps.lowering.targets import runtime_names


def _options(pairs: tuple[str, ...]) -> dict[str, Any]:
    if odd := [pair for pair in pairs if "=" not in pair]:
        raise Misuse(f"an option has the form NAME=VALUE, got {odd[0]}")
    split = (pair.partition("=") for pair in pairs)
    return {name.strip(): int(value) if value.isdecimal() else value for name, _, value in split}


@click.command()
@click.argument("source", metavar="SOURCE")
@click.option("-o", "--output", metavar="FOLDER", required=True, type=click.Path(path_type=Path))
@target_options
@click.option(
    "--option",
    "pairs",
    metavar="NAME=VALUE",
    multiple=True,
    help="For the runtime's converter, such as triple=aarch64-linux-android or delegates=vulkan.",
)
@click.option(
    "--steps",
    type=click.IntRange(min=1),
    help="How often each method is called beside eager. Default: 2 or 3, or for two updates.",
)
@click.option("--overwrite", is_flag=True, help="Replace a state that was changed in FOLDER.")
@checks_option
@json_option
def ship(
    source: str,
    output: Path,
    target: str | None,
    max_size: int | None,
    timeout: float,
    pairs: tuple[str, ...],
    steps: int | None,
    overwrite: bool,
    checks: bool,
    as_json: bool,
) -> None:
    """Write methods and their state for a runtime, after some calls there have agreed with eager.

    SOURCE is a .pt2 file, or package.module:factory, where factory() returns an exported program, a
    training step, a dict of either by name, or (model, inputs, optimizer). FOLDER gets the
    runtime's files, the state and a loader. After a finding, nothing is written.
    """
    from decomps.checking.progress import stage

    if target is None:
        raise Misuse(f"name a runtime with --target: one of {', '.join(runtime_names())}")
    with quietly():
        try:
            runtime = loading.runtime(target).with_options(_options(pairs))
        except ValueError as error:
            raise Misuse(error) from error
        with stage("Tracing"):
            methods = loading.methods(source)
        settings: Any = {"max_size": max_size, "checks": checks, "timeout": timeout}
        try:
            report = decomps.save(
                methods, output, runtime, calls=steps, overwrite=overwrite, **settings
            )
        except decomps.VerificationError as error:
            report = error.report
        except decomps.LoweringError as error:
            report = decomps.Report(error="; ".join(map(str, error.obstacles)), target=runtime.name)
        except (decomps.TrainingError, decomps.InputError, decomps.BundleError) as error:
            raise Misuse(error) from error
        except OSError as error:
            raise Misuse(f"cannot write {output}: {error.strerror or error}") from error
    if as_json:
        print_json(report.to_dict() | {"written": str(output) if report.ok else None})
    elif report.ok:
        click.echo(
            printable(f"Wrote {output}, verified with {runtime.name} on its example inputs.")
        )
        for note in [*report.notes, *(f"No longer checked: {each}" for each in report.unchecked)]:
            click.echo(printable(note))
    else:
        click.echo(f"Nothing written.\n{report}", err=True)
    sys.exit(0 if report.ok else 1)
