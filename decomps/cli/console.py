"""What the commands share: errors, output, and writing files."""

import contextlib
import json
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from decomps.checking.text import JSON_VERSION, Section, printable
from decomps.core.files import staging
from metas.registry import CompatibilityWarning

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
checks_option = click.option(
    "--checks/--no-checks",
    default=True,
    help="Without its run-time checks, a program may give any result for a bad input.",
)
table_option = click.option(
    "--table",
    metavar="MODULE:NAME",
    help="A table, or a function that returns one, such as "
    "torch._decomp:core_aten_decompositions. Default: decomps.table().",
)


def target_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option(
            "--target",
            metavar="NAME",
            help="A runtime, such as onnxruntime, executorch or iree; minimal; or a .json file.",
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


def print_json(content: dict[str, Any]) -> None:
    click.echo(json.dumps({"version": JSON_VERSION, **content}, indent=2))


def print_section(section: Section) -> None:
    click.echo(section.as_text())


def require_writable(path: Path) -> None:
    if path.is_dir():
        raise Misuse(f"cannot write {path}: it is a folder")
    if not path.parent.is_dir():
        raise Misuse(f"cannot write {path}: there is no folder {path.parent}")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A new file that takes the place of `path` if the block succeeds, and vanishes if not.

    Files that the block writes beside it come along, such as the weights of a large ONNX model.
    """
    require_writable(path)
    target = path.resolve()
    try:
        with staging(target.parent, last=target.name) as folder:
            yield folder / target.name
    except OSError as error:
        raise Misuse(f"cannot write {path}: {error.strerror or error}") from error
