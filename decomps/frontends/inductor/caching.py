"""Keeping torch's caches from handing out code that was made in another way.

The AOTAutograd cache is not keyed on the table, but it and Inductor's are keyed on a tag.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

import decomps
import metas
from decomps.frontends.inductor import policy
from decomps.frontends.inductor.table import Plan, users_entries
from metas import registry as meta_registry


@functools.cache
def _source_digest() -> str:
    """Unlike a version number, this changes with every edit."""
    digest = hashlib.sha256()
    for package in (decomps, metas):
        root = Path(str(package.__file__)).parent
        for file in sorted([*root.rglob("*.py"), *root.rglob("*.json")]):
            digest.update(file.relative_to(root).as_posix().encode() + file.read_bytes())
    return digest.hexdigest()


def tag(plan: Plan) -> str:
    """The user's own tag, then one for all that decides our code."""
    choices = [sorted(map(str, ops)) for ops in (plan.kept, plan.lowered, plan.chosen)]
    parts = (_source_digest(), policy.rows(), choices, metas.status(), torch.get_num_threads())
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
    is_foreign = (module.partition(".")[0] not in ("metas", "functools") for module in modules)
    return bool(users_entries()) or any(is_foreign)


@contextlib.contextmanager
def keyed_on(tag: str) -> Iterator[None]:
    """No digest can follow a user's function into its helpers. So with one registered, the graph
    is traced anew, and only the code for an identical graph is reused."""
    uncached = {"enable_autograd_cache": False, "enable_remote_autograd_cache": False}
    with (
        torch.compiler.config.patch(cache_key_tag=tag),  # type: ignore[attr-defined]
        torch._functorch.config.patch(uncached if _runs_users_code() else {}),
    ):
        yield
