"""The activations that ONNX Runtime computes only to an absolute error of about 1e-7."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from decomps.ir import GraphEditor

aten = torch.ops.aten
_ABSORBING = """linear matmul mm bmm addmm conv1d conv2d conv3d convolution sym_size layer_norm
    native_layer_norm group_norm"""
"""After these, so small an error is one rounding among many."""
_PASSING_ON = """mul add sub neg view permute transpose expand clone slice select cat squeeze
    unsqueeze getitem split_with_sizes _to_copy constant_pad_nd mean sum where max_pool2d avg_pool2d
    upsample_nearest2d upsample_bilinear2d"""


def _over_one_plus_exp(numerator: Tensor | float, x: Tensor) -> Tensor:
    return numerator / (1 + (-x.to(torch.promote_types(x.dtype, torch.float32))).exp())


_EXACT: dict[Any, Callable[[Tensor], Tensor]] = {
    aten.sigmoid.default: lambda x: _over_one_plus_exp(1, x),
    aten.silu.default: lambda x: _over_one_plus_exp(x, x),
}


def use_exact_activations(editor: GraphEditor) -> None:
    """Spells out each activation whose small values could matter, as they do to a logarithm."""
    absorbing, passing_on, is_absorbed = _ABSORBING.split(), _PASSING_ON.split(), set[Node]()

    def absorbs(user: Node) -> bool:
        name = getattr(user.target, "__name__", "").partition(".")[0]
        return name in absorbing or (name in passing_on and user in is_absorbed)

    for node in reversed(editor.nodes()):
        if all(map(absorbs, node.users)):
            is_absorbed.add(node)
        elif node.target in _EXACT:
            editor.retrace(node, _EXACT[node.target])
        elif node.target in (aten.elu.default, aten.softplus.default):
            editor.decompose(node)
