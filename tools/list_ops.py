"""Write docs/ops.md from the registries."""

import collections
import importlib
import re
from collections.abc import Iterable
from pathlib import Path

import metas
from decomps.core import registry
from decomps.core.options import is_core

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "ops.md"

HEAD = """\
# Ops

Generated from the registries by `python tools/list_ops.py`. `decomps explain OP` tells more about
one op. Every entry of torch's own Core ATen table is in `decomps.table()` too.

## Decompositions

A name stands for all its overloads that have an entry. Ops marked * are core: they are broken down
only with `lower=` or `supported=`, or where torch's own table breaks them down.
"""


def _listed(ops: Iterable[str]) -> str:
    return ", ".join(f"`{name}`".replace("*`", "`*") for name in sorted(set(ops)))


def _table(columns: tuple[str, str], groups: dict[str, list[str]]) -> str:
    rows = (f"| {key} | {_listed(ops)} |" for key, ops in sorted(groups.items()))
    return "\n".join([f"| {' | '.join(columns)} |", "|---|---|", *rows]) + "\n"


def _short(op: object) -> str:
    return str(op).rpartition(".")[0].removeprefix("aten.")


def _torchvision_families() -> dict[str, list[str]]:
    """Read from the source, so that the page is the same with and without torchvision."""
    return {
        f"torchvision/{path.stem}": names
        for path in (ROOT / "decomps" / "ops" / "torchvision").glob("*.py")
        if (names := re.findall(r'"(torchvision\.\w+)"', path.read_text(encoding="utf-8")))
    }


def render() -> str:
    importlib.import_module("decomps.fbgemm")
    metas.ops.transformers.LIBRARY.load(is_asked_for=True)
    families, overrides, reasons = (collections.defaultdict[str, list[str]](list) for _ in range(3))
    families.update(_torchvision_families())
    for op, entry in registry.entries().items():
        if op.namespace == "torchvision":
            continue
        module = registry.source_function(entry.function).__module__
        family = module.removeprefix("decomps.ops.").removeprefix("aten.").replace(".", "/")
        families[family].append(_short(op) + "*" * is_core(op))
        if entry.replaces:
            overrides[entry.replaces].append(_short(op))
    for row in metas.status():
        if row.op.startswith("aten."):
            kind = "meta" if row.kind == "amendment" else row.kind
            reasons[f"{kind}: {row.reason or 'torch has none'}"].append(_short(row.op))
    return "\n".join(
        [
            HEAD,
            _table(("Family", "Ops"), families),
            "## Entries that replace torch's\n",
            _table(("Torch's entry", "Ops"), overrides),
            "## Metas and tracing rules for ATen\n",
            "The ops of FBGEMM and torchvision have metas of ours too.\n",
            _table(("What is wrong with torch's", "Ops"), reasons),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
