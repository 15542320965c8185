"""What the commands share: errors, output, and writing files."""

import contextlib
import json
import logging
import os
import shutil
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from decomps.checking.text import JSON_VERSION, Section, printable
from decomps.lowering.targets import NAMES
from metas.registry import CompatibilityWarning

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
table_option = click.option(
    "--table",
    metavar="MODULE:NAME",
    help="A table, or a function that returns one, such as "
    "torch._decomp:core_aten_decompositions. Default: decomps.table().",
)


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option(
            "--target", metavar="NAME", help=f"One of {', '.join(NAMES)}; or a .json file."
        ),
        click.option(
            "--max-size",
            metavar="SIZE",
            type=click.IntRange(min=2),
            help="A bound for every size that has none.",
        ),
        click.option(
            "--timeout",
            metavar="SECONDS",
            type=click.FloatRange(min=0, min_open=True),
            default=1800,
            show_default=True,
            help="For the target's converter and runtime.",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


class NotWritten(Exception):
    """A finding, which keeps the output from being written."""


class Misuse(click.ClickException):
    exit_code = 2

    def __init__(self, message: object) -> None:
        super().__init__(printable(message))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Torch logs tracebacks for errors that we report in a line; a model may print anything."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(sys.stderr):
            warnings.simplefilter("ignore")
            warnings.simplefilter("default", CompatibilityWarning)
            yield
    finally:
        logging.disable(level)


@contextlib.contextmanager
def stage(text: str) -> Iterator[None]:
    """Tells on standard error what is going on, and then how long it took."""
    click.echo(f"{printable(text)} ... ", err=True, nl=False)
    start = time.monotonic()
    try:
        yield
    finally:
        click.echo(f"{time.monotonic() - start:.1f} s", err=True)


def print_json(content: dict[str, Any]) -> None:
    click.echo(json.dumps({"version": JSON_VERSION, **content}, indent=2))


def print_section(section: Section) -> None:
    table = Table(title=Text(section.title), title_justify="left", box=None, pad_edge=False)
    for column in section.columns:
        table.add_column(column, overflow="fold")
    for row in section.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    # Names must not be folded on their way into a pipe.
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def require_writable(path: Path) -> None:
    if path.is_dir():
        raise Misuse(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise Misuse(f"cannot write {path}: there is no folder {path.parent}")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft that takes the place of `path` if the block succeeds, and vanishes if not.

    Files that the block writes beside the draft come along, as the weights of a large ONNX model.
    """
    require_writable(path)
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".decomps-") as folder:
            draft = Path(folder, target.name)
            yield draft
            if target.exists():
                shutil.copymode(target, draft)
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            for companion in set(Path(folder).iterdir()) - {draft}:
                companion.replace(target.with_name(companion.name))
            draft.replace(target)
    except OSError as error:
        raise Misuse(f"cannot write {path}: {error.strerror or error}") from error
