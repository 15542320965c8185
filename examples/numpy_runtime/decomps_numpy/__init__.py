"""The runtime `numpy`: each method is a list of calls and its weights, in an `.npz` file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

from decomps.ir import GraphEditor
from decomps.runtimes import Method, Runtime, to_array
from decomps_numpy.loader import GRAPH, KERNELS, VERSION

# Hints about the ranges of sizes, which only a compiler could use.
_HINTS = ("_assert_scalar", "sym_constrain_range", "sym_constrain_range_for_size")


def _dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _as_json(value: Any) -> Any:
    if isinstance(value, Node):
        return {"value": value.name}
    if isinstance(value, torch.dtype | torch.device | torch.layout | torch.memory_format):
        return str(value).removeprefix("torch.")
    return value


def _call(node: Node) -> dict[str, Any]:
    op = getattr(node.target, "__name__", "")
    if op not in KERNELS:
        raise NotImplementedError(f"there is no kernel for {node.target}")
    args, kwargs = map_aggregate((node.args, dict(node.kwargs)), _as_json)
    value = node.meta["val"]
    dtype = _dtype_name(value.dtype) if isinstance(value, torch.Tensor) else None
    return {"name": node.name, "op": op, "args": args, "kwargs": kwargs, "dtype": dtype}


def _write(method: Method, file: Path) -> None:
    editor = GraphEditor(method.program)
    stored = {node.name: editor.state(spec) for node, spec in editor.inputs()}
    calls = [node for node in editor.graph.nodes if node.op == "call_function"]
    results: Any = editor.graph.output_node().args[0]
    graph = {
        "version": VERSION,
        "inputs": [name for name, tensor in stored.items() if tensor is None],
        "calls": [
            _call(node) for node in calls if getattr(node.target, "_opname", "") not in _HINTS
        ],
        "outputs": [node.name for node in results[len(results) - len(method.outputs) :]],
    }
    arrays: dict[str, Any] = {name: to_array(t) for name, t in stored.items() if t is not None}
    arrays[GRAPH] = json.dumps(graph)
    np.savez(file, **arrays)


class NumpyRuntime(Runtime):
    suffix = ".npz"
    loader = Path(__file__).with_name("loader.py")
    packages = ("numpy",)

    def convert(self, methods: Mapping[str, Method], folder: Path) -> dict[str, str]:
        files = {name: name + self.suffix for name in methods}
        for name, method in methods.items():
            _write(method, folder / files[name])
        return files


RUNTIME = NumpyRuntime(
    "numpy", Path(__file__).with_name("ops.json"), dtypes="float32 float64 int64 int32"
)
