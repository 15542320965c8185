"""The PT2E ops that runtimes keep, to fuse them with the ops between into integer kernels."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.export.graph_signature import InputKind
from torch.fx import Node

from decomps.core.traits import are_alike
from decomps.ir.editor import GraphEditor
from metas.checks import INTEGERS
from metas.ops.quantized_decomposed import LIBRARY
from metas.schemas import bind

aten = torch.ops.aten
_BYTES = (torch.int8, torch.uint8)
_WITH_WEIGHTS = ("linear", "conv1d", "conv2d", "conv_transpose2d", "convolution")


def _fits(zero_point: int | Tensor, dtype: torch.dtype) -> bool:
    """Int32 is for biases, which have no zero point."""
    if isinstance(zero_point, Tensor):
        return zero_point.dtype in INTEGERS
    if dtype not in _BYTES:
        return zero_point == 0
    return torch.iinfo(dtype).min <= zero_point <= torch.iinfo(dtype).max


def _quantises_to_every_level(input: Tensor, _scale: Any, zero_point: Any, *levels: Any) -> bool:
    """The runtimes clip to the limits of the dtype, whatever `quant_min` and `quant_max` are."""
    *limits, dtype = levels
    if input.dtype != torch.float32 or dtype not in _BYTES:
        return False
    return limits == [torch.iinfo(dtype).min, torch.iinfo(dtype).max] and _fits(zero_point, dtype)


def _dequantises(input: Tensor, _scale: Any, zero_point: Any, *_: Any, out_dtype: Any) -> bool:
    is_plain = input.dtype in (*_BYTES, torch.int32) and out_dtype in (None, torch.float32)
    return is_plain and (zero_point is None or _fits(zero_point, input.dtype))


def _has_vectors(input: Tensor, scales: Tensor, zero_points: Tensor | None, axis: int) -> bool:
    given = [scales] if zero_points is None else [scales, zero_points]
    return all(are_alike(each.shape, [input.shape[axis]]) for each in given)


def _quantises_channels(input: Tensor, scales: Tensor, zero_points: Tensor, *options: Any) -> bool:
    axis, _, _, dtype = options
    is_plain = input.dtype == torch.float32 and dtype in _BYTES and _fits(zero_points, dtype)
    return is_plain and _has_vectors(input, scales, zero_points, axis)


def _dequantises_channels(*arguments: Any, out_dtype: Any) -> bool:
    return _dequantises(*arguments, out_dtype=out_dtype) and _has_vectors(*arguments[:4])


def _chooses_for_int8(input: Tensor, low: int, high: int, _eps: float, dtype: torch.dtype) -> bool:
    return dtype == torch.int8 and _quantises_to_every_level(input, None, 0, low, high, dtype)


def _kept(conditions: dict[str, Callable[..., bool]]) -> dict[str, Any]:
    return {name: {"if": holds} for name, holds in conditions.items()} if LIBRARY.load() else {}


_STATIC: dict[str, Callable[..., bool]] = {
    "quantized_decomposed.quantize_per_tensor.default": _quantises_to_every_level,
    "quantized_decomposed.dequantize_per_tensor.default": _dequantises,
    "quantized_decomposed.dequantize_per_channel.default": _dequantises_channels,
}
_DYNAMIC: dict[str, Callable[..., bool]] = {
    "quantized_decomposed.choose_qparams.tensor": _chooses_for_int8,
    "quantized_decomposed.quantize_per_tensor.tensor": _quantises_to_every_level,
    "quantized_decomposed.dequantize_per_tensor.tensor": _dequantises,
}
_BY_CHANNEL = {"quantized_decomposed.quantize_per_channel.default": _quantises_channels}
IN_ONNX = _kept(_STATIC | _BY_CHANNEL)
IN_XNNPACK = _kept(_STATIC | _DYNAMIC)


def _is(node: Any, *names: str) -> bool:
    """Whether the node calls one of these PT2E ops, or overloads."""
    op = getattr(node, "target", None)
    is_pt2e = getattr(op, "namespace", None) == LIBRARY.namespace
    return is_pt2e and not {op._opname, op.__name__}.isdisjoint(names)  # type: ignore[union-attr]


def _is_quantised_next(node: Node) -> bool:
    """At once, or after an activation that the kernel applies itself."""
    users = list(node.users)
    if len(users) == 1 and users[0].target in (aten.relu.default, aten.hardtanh.default):
        users = list(users[0].users)
    return all(_is(user, "quantize_per_tensor.default") for user in users)


def _layer_parts(layer: Node, stored: set[Node]) -> set[Node]:
    """What quantises and dequantises a layer's operands, if XNNPACK has a kernel for it all."""
    op: Any = layer.target
    if getattr(op, "_opname", None) not in _WITH_WEIGHTS:
        return set()
    named = bind(op, layer.args, layer.kwargs)
    input, weight, bias = named["input"], named["weight"], named["bias"]
    by_channel = _is(weight, "dequantize_per_channel")
    if not (by_channel or _is(weight, "dequantize_per_tensor.default")):
        return set()
    if weight.args[0] not in stored or not _is(input, "dequantize_per_tensor"):
        return set()
    is_ungrouped = named.get("groups", 1) == 1
    is_transposed = named.get("transposed", "transpose" in op._opname)
    if is_transposed and by_channel and not (is_ungrouped and weight.args[3] == 1):
        return set()
    if input.args[5] != torch.int8 or weight.args[0].meta["val"].dtype != torch.int8:
        return set()
    parts = {input, weight, *filter(None, [bias])}
    if _is(input, "dequantize_per_tensor.default"):
        return parts if _is_quantised_next(layer) else set()
    chosen = {source for each in input.args[1:3] for source in each.all_input_nodes}
    is_chosen = len(chosen) == 1 and all(_is(each, "choose_qparams") for each in chosen)
    has_kernel = by_channel and is_ungrouped and weight.meta["val"].ndim in (2, 4)
    return {*parts, *chosen, input.args[0]} if is_chosen and has_kernel else set()


def unfused_by_xnnpack(editor: GraphEditor) -> Iterator[Node]:
    """Alone, it takes only int8 activations with constant parameters. Others must feed a layer."""
    stored = {node for node, spec in editor.inputs() if spec.kind != InputKind.USER_INPUT}
    fused = set().union(*(_layer_parts(node, stored) for node in editor.nodes()))
    for node in editor.nodes():
        if str(node.target) in IN_XNNPACK and node not in fused:
            is_static = _is(node, "quantize_per_tensor.default", "dequantize_per_tensor.default")
            if not (is_static and node.args[5] == torch.int8 and node.args[0] not in stored):
                yield node


def misfused_by_onnx_runtime(editor: GraphEditor) -> Iterator[Node]:
    """Its optimiser makes one pair of two in a row, and so rounds to other levels than either."""
    for node in editor.nodes():
        source: Any = node.args[0] if _is(node, "quantize_per_tensor.default") else None
        if _is(source, "dequantize_per_tensor.default") and source.args[1:] != node.args[1:]:
            yield node
