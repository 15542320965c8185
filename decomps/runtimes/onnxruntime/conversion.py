"""From lowered methods to ONNX files."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from onnxscript import optimizer

from decomps.runtimes import Method
from decomps.runtimes.onnxruntime import in_place

WEIGHTS = "weights.data"
_LARGEST_INLINE = 4096
_ALIGNMENT = 64


def _may_fold(node: ir.Node) -> bool | None:
    """A transposed copy of a weight could not be shared with the other methods."""
    source = node.inputs[0] if node.op_type == "Transpose" else None
    tensor = None if source is None else source.const_value
    return False if tensor is not None and tensor.nbytes > _LARGEST_INLINE else None


def _exported(method: Method, is_plain: bool, options: Mapping[str, Any]) -> Any:
    """With `is_plain`, the graph is what `torch.onnx.export` gives by default."""
    converted: Any = torch.onnx.export(
        method.program, dynamo=True, verbose=False, optimize=is_plain, **options
    )
    model = converted.model
    if not is_plain:
        # On a graph as large as a training step, the optimiser's rewrites take quadratic time.
        optimizer.inline(model)
        optimizer.fold_constants(model, should_fold=_may_fold)
        optimizer.optimize_ir(model, num_iterations=0)
        in_place.order_for_sharing(model.graph, method.updates)
    names = ([port.name for port in ports] for ports in (method.inputs, method.outputs))
    in_place.rename(model.graph, *names)
    _drop_metadata(model)
    return converted


def _drop_metadata(model: ir.Model) -> None:
    """The exporter notes stack traces, with the paths of this machine."""
    for graph in model.graphs():
        values = [*graph.inputs, *graph.initializers.values()]
        for each in (graph, *graph, *values, *(value for node in graph for value in node.outputs)):
            each.metadata_props.clear()  # type: ignore[attr-defined]


def _store_weights(model: ir.Model, folder: Path, offsets: dict[bytes, int]) -> None:
    """Appends the large tensors to the shared file, unless `offsets` knows their contents."""
    for value in model.graph.initializers.values():
        if (tensor := value.const_value) is None or tensor.nbytes <= _LARGEST_INLINE:
            continue
        if (key := hashlib.sha256(data := tensor.tobytes()).digest()) not in offsets:
            with (folder / WEIGHTS).open("ab") as file:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                offsets[key] = file.tell()
                file.write(data)
        about: Any = {"shape": tensor.shape, "name": value.name, "base_dir": folder}
        value.const_value = ir.ExternalTensor(
            WEIGHTS, offsets[key], len(data), tensor.dtype, **about
        )


def write(
    methods: Mapping[str, Method], folder: Path, options: Mapping[str, Any]
) -> dict[str, str]:
    """A lone method without state holds its weights, up to ONNX's limit. Others share one file."""
    files, offsets = {name: f"{name}.onnx" for name in methods}, dict[bytes, int]()
    for name, method in methods.items():
        is_plain = len(methods) == 1 and not method.has_state
        converted = _exported(method, is_plain, options)
        if is_plain:
            converted.save(folder / files[name])
        else:
            _store_weights(converted.model, folder, offsets)
            ir.save(converted.model, folder / files[name])
    return files
