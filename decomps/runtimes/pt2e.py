"""The PT2E ops that a runtime may keep, to fuse them with the ops between into integer kernels.

Each group is a dict for `extra_ops`, with the conditions that the usual 8-bit kernels have.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from decomps.core.traits import same_sizes
from decomps.ir import GraphEditor
from metas.checks import INTEGERS
from metas.ops.quantized_decomposed import LIBRARY

__all__ = ["DYNAMIC", "PER_CHANNEL", "STATIC", "calls", "round_ties_as_eager"]

_BYTES = (torch.int8, torch.uint8)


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
    return all(same_sizes(each.shape, [input.shape[axis]]) for each in given)


def _quantises_channels(input: Tensor, scales: Tensor, zero_points: Tensor, *options: Any) -> bool:
    axis, _, _, dtype = options
    is_plain = input.dtype == torch.float32 and dtype in _BYTES and _fits(zero_points, dtype)
    return is_plain and _has_vectors(input, scales, zero_points, axis)


def _dequantises_channels(*arguments: Any, out_dtype: Any) -> bool:
    return _dequantises(*arguments, out_dtype=out_dtype) and _has_vectors(*arguments[:4])


def _chooses_for_int8(input: Tensor, low: int, high: int, _eps: float, dtype: torch.dtype) -> bool:
    return dtype == torch.int8 and _quantises_to_every_level(input, None, 0, low, high, dtype)


def _as_ops(conditions: dict[str, Callable[..., bool]]) -> dict[str, Any]:
    ops = {f"{LIBRARY.namespace}.{name}": {"if": holds} for name, holds in conditions.items()}
    return ops if LIBRARY.load() else {}


STATIC = _as_ops(
    {
        "quantize_per_tensor.default": _quantises_to_every_level,
        "dequantize_per_tensor.default": _dequantises,
        "dequantize_per_channel.default": _dequantises_channels,
    }
)
DYNAMIC = _as_ops(
    {
        "choose_qparams.tensor": _chooses_for_int8,
        "quantize_per_tensor.tensor": _quantises_to_every_level,
        "dequantize_per_tensor.tensor": _dequantises,
    }
)
PER_CHANNEL = _as_ops({"quantize_per_channel.default": _quantises_channels})


def calls(node: Any, *names: str) -> bool:
    """Whether the node calls one of these PT2E ops, or overloads."""
    op = getattr(node, "target", None)
    is_pt2e = getattr(op, "namespace", None) == LIBRARY.namespace
    return is_pt2e and not {op._opname, op.__name__}.isdisjoint(names)  # type: ignore[union-attr]


def _ends_a_pattern(node: Node, depth: int = 3) -> bool:
    """Whether a dequantisation comes just before it, or before a layer and its activation."""
    return depth > 0 and any(
        calls(each, "dequantize_per_tensor") or _ends_a_pattern(each, depth - 1)
        for each in node.all_input_nodes
    )


def round_ties_as_eager(editor: GraphEditor) -> None:
    """Rounds what is quantised outside an integer kernel, such as an input, to eager's levels.

    Eager multiplies by 1 / scale, and a runtime divides. Of pixels, every other one may be a tie.
    """

    def rounded(x: Tensor, scale: float) -> Tensor:
        return (x * (1 / scale)).round() * scale

    for node in editor.nodes():
        if calls(node, "quantize_per_tensor.default") and not _ends_a_pattern(node):
            node.update_arg(0, editor.trace(node, rounded, *node.args[:2]))
