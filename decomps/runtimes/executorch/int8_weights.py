"""Products of float32 rows with int8 weights.

XNNPACK has kernels for them, but its stock partitioner wants the rows to be quantised too. The
weights would then be widened in every call, on a slow kernel.
"""

from typing import Any

import torch
from executorch.backends.xnnpack.partition import config, xnnpack_partitioner
from executorch.backends.xnnpack.partition.config.xnnpack_config import ConfigPrecisionType
from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node

from decomps.ir import GraphEditor

aten = torch.ops.aten
_PRODUCTS = aten.linear.default, aten.mm.default, aten.addmm.default


def _has_float_rows(node: Node) -> bool:
    rows: Any = node.args[0]
    return "dequantize" not in str(rows.target)


class _Linear(config.LinearConfig):  # type: ignore[misc]
    def _get_act_deps(self, node: Node, program: Any, precision: Any) -> Any:
        precision = ConfigPrecisionType.FP32 if _has_float_rows(node) else precision
        return super()._get_act_deps(node, program, precision)

    def _get_output_deps(self, node: Node, program: Any, precision: Any) -> Any:
        precision = ConfigPrecisionType.FP32 if _has_float_rows(node) else precision
        return super()._get_output_deps(node, program, precision)


class Partitioner(xnnpack_partitioner.XnnpackPartitioner):  # type: ignore[misc]
    """It also takes the layers that `as_linear_layers` makes."""

    def __init__(self) -> None:
        stock = config.ALL_PARTITIONER_CONFIGS
        super().__init__([_Linear if each is config.LinearConfig else each for each in stock])


def _levels_and_scales(product: Node, stored: dict[Node, Any]) -> tuple[Node, list[Tensor]] | None:
    """If the matrix is a stored one with a row for each output, widened, and scaled by rows."""
    is_transposed, scales = product.target is aten.linear.default, []
    node: Any = product.args[1 if is_transposed else -1]
    while node not in stored and (value := node.meta["val"]).ndim == 2:
        if node.target is aten.permute.default:
            is_transposed ^= node.args[1][0] % 2 == 1
        elif node.target is aten.mul.Tensor and is_transposed and node.args[1] in stored:
            scale, is_whole = stored[node.args[1]], node.args[0].meta["val"].shape == value.shape
            # Taken out of the sum, a scale that is not finite would give other NaNs.
            if not (is_whole and scale.shape == (len(value), 1) and scale.isfinite().all()):
                return None
            scales.append(scale.detach().float().flatten())
        elif node.target is not aten._to_copy.default or value.dtype != torch.float32:
            return None
        node = node.args[0]
    levels = stored.get(node)
    fits = levels is not None and levels.dtype == torch.int8 and levels.ndim == 2 and levels.numel()
    return (node, scales) if fits and is_transposed else None


def as_linear_layers(program: ExportedProgram) -> ExportedProgram:
    """Writes each such product as a layer with quantised weights, whose result is then scaled."""
    editor = GraphEditor(program)
    written = {spec.target for spec in editor.signature.output_specs}
    stored = {n: editor.state(s) for n, s in editor.inputs() if s.target not in {None, *written}}
    products = [n for n in editor.graph.nodes if n.target in _PRODUCTS and not n.kwargs]
    in_float32 = (node for node in products if node.meta["val"].dtype == torch.float32)
    found = {node: parts for node in in_float32 if (parts := _levels_and_scales(node, stored))}
    for node, (levels, scales) in found.items():
        operands: Any = node.args
        is_addmm = node.target is aten.addmm.default
        rows, bias = (operands[1], operands[:1]) if is_addmm else (operands[0], operands[2:])
        ones = torch.ones(len(levels.meta["val"]))
        grid = *map(editor.add_constant, (ones, 0 * ones.long())), 0, -128, 127, torch.int8
        dequantize = torch.ops.quantized_decomposed.dequantize_per_channel.default
        weight = editor.insert(node, dequantize, levels, *grid)
        result = editor.insert(node, aten.linear.default, rows, weight)
        for scale in scales:
            result = editor.insert(node, aten.mul.Tensor, result, editor.add_constant(scale))
        for each in filter(None, bias):
            result = editor.insert(node, aten.add.Tensor, result, each)
        editor.replace(node, result)
    if not found:
        return program
    editor.eliminate_dead_code()
    return editor.finish()
