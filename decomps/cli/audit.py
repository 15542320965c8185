"""`decomps audit`."""

import collections
import contextlib
import html
import multiprocessing
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import click
import torch

from decomps.checking.text import Section, first_line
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
from decomps.cli.explain import matcher

Row = dict[str, Any]
_DTYPES = "float16 bfloat16 float32 float64 complex64 complex128 uint8 int8 int16 int32 int64 bool"


def _serve(connection: Connection, table_spec: str | None, *sampling: Any) -> None:
    from decomps.checking import opinfo

    with quietly():
        table = loading.table(table_spec)
        connection.send("ready")
        while (name := connection.recv()) is not None:
            connection.send(opinfo.judge(name, table, *sampling))


class _Worker:
    """A process that judges entries, and is replaced whenever one kills or stalls it."""

    def __init__(self, *options: Any) -> None:
        self.options = options
        self.process: Any = None

    def judge(self, name: str, timeout: float) -> tuple[str, list[str]]:
        try:
            if self.process is None:
                context = multiprocessing.get_context("spawn")
                self.connection, theirs = context.Pipe()
                self.process = context.Process(
                    target=_serve, args=(theirs, *self.options), daemon=True
                )
                self.process.start()
                theirs.close()
                self.connection.recv()
            self.connection.send(name)
            if self.connection.poll(timeout):
                return self.connection.recv()
            cause = f"no answer within {timeout:g} s"
        except (EOFError, ConnectionError):
            self.process.join()
            cause = f"the process ended with status {self.process.exitcode}"
        self.close()
        return "crashed", [cause]

    def close(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.join()
            self.process = None


def _judged(names: list[str], worker: _Worker, timeout: float) -> Iterator[Row]:
    from decomps.checking import opinfo

    shown: Any = {"label": "Auditing", "file": sys.stderr, "hidden": not sys.stderr.isatty()}
    with contextlib.closing(worker), click.progressbar(names, **shown) as progress:
        for name in progress:
            verdict, details = worker.judge(name, timeout)
            yield {
                "name": name,
                "family": opinfo.family(name),
                "verdict": verdict,
                "details": details,
            }


def _section(title: str, rows: list[Row]) -> Section:
    cells = [(row["name"], row["verdict"], "; ".join(row["details"])) for row in rows]
    return Section(title, ("entry", "verdict", "details"), cells)


def _summary(rows: list[Row]) -> str:
    tally = collections.Counter(row["verdict"] for row in rows)
    return ", ".join(f"{count} {verdict}" for verdict, count in tally.most_common())


def _page(title: str, rows: list[Row]) -> str:
    families = collections.defaultdict(list)
    for row in rows:
        families[row["family"]].append(row)
    tables = (_section(f"{f}: {_summary(r)}", r).as_html() for f, r in sorted(families.items()))
    style = (
        "body{font:15px system-ui,sans-serif;max-width:70em;margin:2em auto;padding:0 1em}"
        "table{border-collapse:collapse;width:100%;table-layout:fixed}th:first-child{width:30%}"
        "th:nth-child(2){width:12%}td,th{border-bottom:1px solid #ddd;padding:.3em;"
        "overflow-wrap:anywhere}"
    )
    head = f'<meta charset="utf-8"><title>{html.escape(title)}</title><style>{style}</style>'
    body = "\n".join([f"<h1>{html.escape(title)}</h1><p>{_summary(rows)}</p>", *tables])
    return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'


@click.command()
@table_option
@click.option("--only", default="", metavar="PATTERN", help="Entries whose names match this.")
@click.option(
    "--samples", default=3, show_default=True, type=click.IntRange(1), help="Samples an entry."
)
@click.option(
    "--dtype",
    type=click.Choice(_DTYPES.split()),
    help="Of the samples. By default float32, or int64 for an entry without it.",
)
@click.option("--seed", default=0, show_default=True, help="Picks the samples.")
@click.option(
    "--timeout",
    default=300.0,
    show_default=True,
    type=click.FloatRange(0, min_open=True),
    help="Seconds an entry.",
)
@click.option(
    "--html", "page", metavar="FILE", type=click.Path(path_type=Path), help="Also write a report."
)
@json_option
def audit(
    table: str | None,
    only: str,
    samples: int,
    dtype: str | None,
    seed: int,
    timeout: float,
    page: Path | None,
    as_json: bool,
) -> None:
    """Run a table against torch's OpInfo samples, forward and backward, on the CPU.

    An entry is lowered, leftover, untraceable, wrong or crashed; or skipped, if eager runs none
    of its samples. Any verdict but lowered and skipped is a finding.
    """
    matches = matcher(only)
    if page is not None:
        require_writable(page)
    with quietly():
        loading.table(table)
        try:
            from decomps.core import opinfo
        except ImportError as error:
            raise Misuse(f"torch's OpInfo samples do not load: {first_line(error)}") from error
    names = [name for name in opinfo.ENTRIES if matches(name)]
    if not names:
        raise Misuse(f"no OpInfo entry matches {only!r}")

    rows = list(
        _judged(names, _Worker(table, samples, seed, dtype and getattr(torch, dtype)), timeout)
    )
    findings = [row for row in rows if row["verdict"] not in ("lowered", "skipped")]
    name = table or "decomps.table()"
    if as_json:
        print_json(
            {"table": name, "torch": str(torch.__version__), "dtype": dtype, "entries": rows}
        )
    else:
        if findings:
            print_section(_section("Findings", findings))
        click.echo(_summary(rows))
    if page is not None:
        with replacing(page) as scratch:
            title = f"Audit of {name} on torch {torch.__version__}"
            scratch.write_text(_page(f"{title}, in {dtype}" if dtype else title, rows), "utf-8")
    sys.exit(1 if findings else 0)
