"""The ops that aot_autograd makes of arithmetic on Python floats, after the table is applied."""

import torch
from torch.fx import GraphModule

aten = torch.ops.aten
CONVERT = torch.ops.prims.convert_element_type.default


def use_core_ops(graph: GraphModule) -> None:
    others = (CONVERT, aten.true_divide.Tensor, aten.square.default)
    found = [node for node in graph.graph.nodes if node.target in others]
    for node in found:
        if node.target is CONVERT:
            node.target, node.kwargs = aten._to_copy.default, {"dtype": node.args[1]}
            node.args = node.args[:1]
        elif node.target is aten.true_divide.Tensor:
            node.target = aten.div.Tensor
        else:
            node.target, node.args = aten.mul.Tensor, node.args * 2
    if found:
        graph.recompile()
