"""What aot_autograd puts into a graph past the table.

With symbolic sizes, it turns arithmetic on Python floats into ops, some of which are not core.
And it wraps an op that has a side effect in `with_effects`, which hides it from the table.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import GraphModule

from decomps.registry import Entry
from metas import _torch

aten = torch.ops.aten
_CONVERT = torch.ops.prims.convert_element_type.default


def _respell(graph: GraphModule, table: Mapping[Any, Any]) -> None:
    if not isinstance(table.get(_CONVERT), Entry):  # not a table of ours
        return
    for node in graph.graph.nodes:
        if node.target is _CONVERT:
            node.target, node.args, node.kwargs = (
                aten._to_copy.default,
                node.args[:1],
                {"dtype": node.args[1]},
            )
        elif node.target is aten.true_divide.Tensor:
            node.target = aten.div.Tensor
        elif node.target is aten.square.default:
            node.target, node.args = aten.mul.Tensor, node.args * 2
    graph.recompile()


@functools.cache
def watch() -> None:
    """From now on, graphs made with our table get the core spellings of those ops."""
    _torch.after_scalar_pass(_respell)
    _torch.drop_effect(aten._linalg_check_errors.default, lambda entry: isinstance(entry, Entry))
