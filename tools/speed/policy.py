"""Measure the backend's default policy: `python -m tools.speed.policy [--write]`."""

import csv
import dataclasses
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import TextIO

import click
import torch

from decomps.inductor import policy
from decomps.inductor.policy import local as local_policy
from decomps.inductor.policy.row import Row
from decomps.inductor.tuning import comparison
from decomps.inductor.tuning.cases import CASES, Case

_ELEMENTS = (1 << 20, 1 << 14, 1 << 17, 1 << 23)
"""The first is compiled, with a symbolic number of rows, and serves the others."""


def _measure(case: Case, width: int, device: str) -> Iterator[Row]:
    built = [
        comparison.build(case, n // max(width, 8), width, device, "float32") for n in _ELEMENTS
    ]
    loss, first = built[0]
    for tensor, other in zip(first, built[-1].inputs, strict=True):
        for dim in (d for d in range(tensor.ndim) if tensor.shape[d] != other.shape[d]):
            torch._dynamo.maybe_mark_dynamic(tensor, dim)
    compiled = comparison.Comparison(case, loss)
    for step in built:
        yield compiled.timed(step.inputs, comparison.seen_in(case, step))


def _write(rows: Sequence[Row], file: TextIO, header: bool = True) -> None:
    writer = csv.writer(file, lineterminator="\n")
    figures = [field.name for field in dataclasses.fields(Row)][1:-1]
    if header:
        writer.writerow(["choice", *figures, "ops"])
    for row in rows:
        writer.writerow([row.choice, *(getattr(row, name) for name in figures), " ".join(row.ops)])
    file.flush()


@click.command()
@click.option("--only", default="", help="Measure the ops that match this regular expression.")
@click.option("--device", default="cpu", type=click.Choice(["cpu", "cuda"]))
@click.option("--write", is_flag=True, help="Put the new rows into the policy.")
def main(only: str, device: str, write: bool) -> None:
    """Time a step of each group of ops: on its kernels, in stock Inductor, and decomposed."""
    warnings.simplefilter("ignore")
    os.environ[local_policy.VARIABLE] = ""
    torch._dynamo.config.recompile_limit = 32
    cases = [case for case in CASES if re.search(only, case.ops)]
    if not cases:
        raise click.UsageError(f"no op matches {only!r}")
    _write([], sys.stdout)
    for case in cases:
        rows = [row for width in case.widths for row in _measure(case, width, device)]
        rows.sort(key=lambda row: (row.width, row.size))
        _write(rows, sys.stdout, header=False)
        if write:
            key = (rows[0].ops, case.when, device)
            known = {(tuple(each.ops.split()), each.when) for each in CASES}
            others = (row for row in policy.rows() if (row.ops, row.when) in known)
            rows += [row for row in others if (row.ops, row.when, row.device) != key]
            with policy.FILE.open("w", newline="", encoding="utf-8") as file:
                _write(sorted(rows, key=lambda row: (row.device, row.ops, row.when)), file)
            policy.rows.cache_clear()


if __name__ == "__main__":
    main()
