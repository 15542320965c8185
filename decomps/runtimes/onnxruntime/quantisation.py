"""The PT2E ops that ONNX Runtime fuses into integer kernels."""

from typing import Any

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
