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


def _transposed_weight(node: ir.Node | None) -> ir.Value | None:
    """The large matrix that `node` transposes. A copy could not be shared with other methods."""
    source = node.inputs[0] if node is not None and node.op_type == "Transpose" else None
    tensor = None if source is None else source.const_value
    is_large = tensor is not None and len(tensor.shape) == 2 and tensor.nbytes > _LARGEST_INLINE
    return source if is_large and list(node.attributes.get_ints("perm", [1, 0])) == [1, 0] else None  # type: ignore[union-attr]


def _use_gemm(graph: ir.Graph) -> None:
    """Lets each product read its weight as it is stored, or the runtime would make a copy."""
    for node in [each for each in graph if each.op_type in ("MatMul", "Gemm")]:
        x: Any = node.inputs[0]
        weight: Any = _transposed_weight(node.inputs[1].producer())  # type: ignore[union-attr]
        if weight is None or weight.const_value.dtype != ir.DataType.FLOAT:
            continue
        if node.op_type == "Gemm":
            node.attributes["transB"] = ir.AttrInt64(
                "transB", 1 - node.attributes.get_int("transB", 0)
            )
            node.replace_input_with(1, weight)
            continue
        tape = ir.tape.Tape()
        width = tape.op("Constant", [], {"value_ints": [weight.const_value.shape[0]]})
        rows = tape.op("Gemm", [tape.op("Flatten", [x], {"axis": -1}), weight], {"transB": 1})
        shape = tape.op("Concat", [tape.op("Shape", [x], {"end": -1}), width], {"axis": 0})
        result = tape.op("Reshape", [rows, shape], {"allowzero": 1})
        ir.convenience.replace_nodes_and_values(
            graph, node, [node], tape.nodes, node.outputs, [result]
        )


def _exported(method: Method, is_plain: bool, options: Mapping[str, Any]) -> Any:
    """With `is_plain`, the graph is what `torch.onnx.export` gives by default."""
    converted: Any = torch.onnx.export(
        method.program, dynamo=True, verbose=False, optimize=is_plain, **options
    )
    model = converted.model
    if not is_plain:
        # On a graph as large as a training step, the optimiser's rewrites take quadratic time.
        optimizer.inline(model)
        _use_gemm(model.graph)
        optimizer.fold_constants(
            model, should_fold=lambda n: False if _transposed_weight(n) else None
        )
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
