"""Each entry's graph for its first sample. `python -m tests.graphs` rewrites the size budgets."""

import csv
import functools
from pathlib import Path

import pytest

import decomps
from decomps.core import graphs, registry
from metas import schemas
from metas.compat.versions import RELEASE
from metas.ops import transformers
from tests.sampling import Maker, valid_calls

BUDGETS = Path(__file__).with_name("graph_budgets.csv")
on_the_pinned_torch = pytest.mark.skipif(
    RELEASE != (2, 13), reason="graphs vary with torch's own entries"
)
default_table = functools.cache(decomps.table)


def table_for(op):
    return {**default_table(), op: registry.entries()[op]}


def listing(name):
    (op,) = schemas.overloads(name)
    first = valid_calls(op, Maker())[0]
    return f"# {first}\n{graphs.as_text(graphs.trace(first, first.tensors, table_for(op)))}"


def size(op):
    return listing(op).count(" = ")


def has_budget(op):
    """The pinned environment has no torchvision; tests/ops/torchvision bounds those graphs."""
    return op.namespace != "torchvision"


@functools.cache
def budgets():
    with BUDGETS.open(newline="", encoding="utf-8") as file:
        return {row["op"]: int(row["nodes"]) for row in csv.DictReader(file)}


if __name__ == "__main__":
    transformers.LIBRARY.load(is_asked_for=True)
    rows = sorted(f"{op},{size(op)}\n" for op in registry.entries() if has_budget(op))
    BUDGETS.write_text("".join(["op,nodes\n", *rows]), encoding="utf-8")
