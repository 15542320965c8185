"""Keys for torch's caches, which must not return code that was compiled under other choices."""

import functools
import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

import metas
from decomps.inductor import policy
from decomps.inductor.codegen import patches
from decomps.inductor.codegen.lowerings import matmul
from decomps.inductor.table import Plan, users_entries
from metas import registry as meta_registry


@functools.cache
def _source_digest() -> str:
    """Unlike a version number, this changes with every edit."""
    digest = hashlib.sha256()
    for root in (Path(__file__).parents[1], Path(metas.__file__).parent):
        for file in sorted([*root.rglob("*.py"), *root.rglob("*.json")]):
            digest.update(file.relative_to(root).as_posix().encode() + file.read_bytes())
    return digest.hexdigest()


def tag(plan: Plan) -> str:
    """The user's own tag, followed by a digest of everything that decides the generated code."""
    choices = [
        sorted(map(str, ops)) for ops in (plan.options.keep, plan.options.lower, plan.chosen)
    ]
    machine = (torch.get_num_threads(), matmul.is_wanted())
    parts = (_source_digest(), policy.rows(), choices, metas.status(), machine)
    digest = hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
    return f"{torch.compiler.config.cache_key_tag}decomps-{digest}"


class KeyedTable(dict[Any, Any]):
    """Some releases pickle the table into their cache key, which fails for most entries."""

    def __init__(self, table: Mapping[Any, Any], tag: str) -> None:
        super().__init__(table)
        self.tag = tag

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self.tag,)


def _runs_users_code() -> bool:
    modules = (
        getattr(r.function, "__module__", None) or "" for r in meta_registry.records.values()
    )
    is_foreign = (module.partition(".")[0] != "metas" for module in modules)
    return bool(users_entries()) or any(is_foreign)


def keyed_on(tag: str) -> patches.Scope:
    """No digest can follow a user's function into its helpers. So with one registered, the graph
    is traced anew, and only the code for an identical graph is reused."""
    return patches.cache_key(tag, caches_traces=not _runs_users_code())
