"""The PT2E ops that ONNX Runtime fuses into integer kernels."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from decomps.ir import GraphEditor
from decomps.runtimes import pt2e

OPS = pt2e.STATIC | pt2e.PER_CHANNEL


def _requantises(node: Node) -> bool:
    source: Any = node.args[0] if pt2e.calls(node, "quantize_per_tensor.default") else None
    return pt2e.calls(source, "dequantize_per_tensor.default") and source.args[1:] != node.args[1:]


def decompose_requantisation(editor: GraphEditor) -> None:
    """Decomposes a quantisation that follows a dequantisation with other parameters.

    The optimiser would merge the two pairs of ops into one, and round to other levels than either.
    """
    for node in list(filter(_requantises, editor.nodes())):
        editor.decompose(node)


def _unsigned(levels: Tensor) -> Tensor:
    return (levels.int() + 128).to(torch.uint8)


def store_unsigned_weights(editor: GraphEditor) -> None:
    """Stores int8 weights as uint8, with their zero points moved by 128.

    Without VNNI, the runtime's products of uint8 and int8 saturate at 16 bits, with no error.
    """
    for weight, spec in editor.inputs():
        levels, users = editor.state(spec), list(weight.users)
        kinds = "dequantize_per_tensor.default", "dequantize_per_channel"
        if levels is None or levels.dtype != torch.int8:
            continue
        if not all(pt2e.calls(user, *kinds) and user.args[0] is weight for user in users):
            continue
        editor.set_state(spec, _unsigned(levels))
        for user in users:
            args: Any = user.args
            _, scale, zero, *axis, least, most, _ = args
            if zero is None:
                zero = editor.trace(user, lambda s: torch.zeros_like(s, dtype=torch.uint8), scale)
            zero = editor.trace(user, _unsigned, zero) if axis else zero + 128
            user.args = (weight, scale, zero, *axis, least + 128, most + 128, torch.uint8)
