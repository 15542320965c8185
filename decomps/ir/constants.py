"""The values of the nodes that do not depend on a program's inputs."""

import contextlib
from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind
from torch.fx import Node
from torch.fx.node import map_arg

from decomps.core.randomness import is_random
from decomps.core.traits import is_empty
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import is_control_flow, tensors_of

aten = torch.ops.aten
_LARGEST = 1 << 14
"""A result with more elements is left to the runtime, so that the file stays small."""


class Constants(dict[Node, Any]):
    """The value of each visited node that depends only on constants."""

    def __init__(self, editor: GraphEditor) -> None:
        written = {spec.target for spec in editor.signature.output_specs}
        for node, spec in editor.inputs():
            is_fixed = spec.kind == InputKind.CONSTANT_TENSOR and spec.target not in written
            value = editor.state(spec) if is_fixed else None
            if value is not None and not value.requires_grad and value.device.type == "cpu":
                self[node] = value

    def visit(self, node: Node) -> None:
        """Compute the node if its inputs are known. Visit the nodes in the graph's order."""
        results, value = tensors_of(node), node.meta.get("val")
        if node in self or any(
            t.device.type != "cpu" or t.layout != torch.strided for t in results
        ):
            return
        is_static = all(isinstance(n, int) for t in results for n in t.shape)
        if isinstance(value, Tensor) and is_static and is_empty(value):
            self[node] = torch.empty(value.shape, dtype=value.dtype)
        elif node.target is aten.full_like.default and is_static and results[0].numel() <= _LARGEST:
            if isinstance(node.args[1], int | float):
                self[node] = torch.full(results[0].shape, node.args[1], dtype=results[0].dtype)
        elif node.op == "call_function" and all(each in self for each in node.all_input_nodes):
            is_foreign = getattr(node.target, "namespace", "aten") not in ("aten", "prims")
            is_large = is_static and any(t.numel() > _LARGEST for t in results)
            if not (is_random(node.target) or is_foreign or is_large or is_control_flow(node)):
                self._compute(node)

    def _compute(self, node: Node) -> None:
        args, kwargs = map_arg((node.args, node.kwargs), self.__getitem__)
        # A call that fails here stays, and fails when the program runs.
        with contextlib.suppress(RuntimeError, IndexError, ValueError, ZeroDivisionError):
            self[node] = node.target(*args, **kwargs)  # type: ignore[operator]
