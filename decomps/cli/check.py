"""`decomps check`."""

import sys
from pathlib import Path
from typing import Any

import click

import decomps
from decomps.cli import loading
from decomps.cli.console import (
    Misuse,
    json_option,
    quietly,
    replacing,
    require_writable,
    table_option,
    target_options,
)


@click.command()
@click.argument("model")
@table_option
@target_options
@click.option(
    "--inference/--training",
    default=None,
    help="Check the forward pass only, or the gradients too. A target makes the first the default.",
)
@click.option("--dynamic", is_flag=True, help="Trace with symbolic sizes.")
@click.option(
    "--scripts",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Write a script for each wrong entry, which reproduces its fault.",
)
@click.option("--steps", type=click.IntRange(min=1), help="How many steps to train. Default: 5.")
@click.option(
    "--html",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Write the report as a page too.",
)
@json_option
def check(
    model: str,
    table: str | None,
    target: str | None,
    max_size: int | None,
    timeout: float,
    inference: bool | None,
    dynamic: bool,
    scripts: Path | None,
    steps: int | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Compare a lowered step with eager, and name the wrong entries.

    MODEL is a .pt2 file, or package.module:factory, where factory() returns (model, inputs),
    (model, inputs, optimizer), a training step, or a dict of methods.

    Loading a .pt2 file can run code: open only files that you trust.

    A difference, a wrong entry, and an op left over that was not kept are findings.
    """
    if table and target:
        raise Misuse("give either --table or --target: a target has its own table")
    if html is not None:
        require_writable(html)
    with quietly():
        backend = loading.target(target, runs=True)
        entries = loading.table(table) if table else None
        function, inputs, kwargs = loading.model_and_inputs(model)
        if not isinstance(function, decomps.TrainingStep | dict):
            if steps is not None:
                raise Misuse(f"--steps needs a training step, and {model} gives none")
        elif dynamic or inference:
            raise Misuse(
                "a training step or a dict of methods takes neither --dynamic nor --inference"
            )
        try:
            report = decomps.check(
                function,
                inputs,
                entries,
                kwargs=kwargs,
                backward=None if inference is None or isinstance(function, dict) else not inference,
                dynamic=dynamic,
                target=backend,
                max_size=max_size,
                timeout=timeout,
                steps=steps,
            )
        except (decomps.InputError, decomps.BundleError) as error:
            raise Misuse(error) from error
    click.echo(report.to_json() if as_json else report)
    if html is not None:
        with replacing(html) as scratch:
            head = '<!doctype html>\n<meta charset="utf-8">\n<title>decomps check</title>\n'
            scratch.write_text(head + report._repr_html_(), encoding="utf-8")
    if scripts is not None:
        _write_scripts(scripts, report.scripts)
    is_unlowered = not all(each.is_kept for each in report.leftovers)
    sys.exit(1 if not report.ok or is_unlowered else 0)


def _write_scripts(folder: Path, scripts: dict[Any, str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Misuse(f"cannot make the folder {folder}: {error.strerror}") from error
    for op, source in scripts.items():
        with replacing(folder / f"reproduce_{str(op).replace('.', '_')}.py") as scratch:
            scratch.write_text(source, encoding="utf-8")
