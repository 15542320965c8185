"""A function's gradients as a graph, which can be exported and lowered like any model."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_leaves


def differentiable(outputs: Any) -> list[Tensor]:
    return [t for t in tree_leaves(outputs) if isinstance(t, Tensor) and t.requires_grad]


def with_gradients(
    function: Callable[..., Any], is_wanted: Sequence[bool]
) -> Callable[..., tuple[Tensor, ...]]:
    """From (*inputs, *cotangents) to the gradients of the wanted inputs."""

    def gradients(*flat: Tensor) -> tuple[Tensor, ...]:
        pairs = zip(flat, is_wanted, strict=False)
        # Copies, so that an update in place does not reach the caller's tensors.
        inputs = [t.detach().requires_grad_() if wanted else t.clone() for t, wanted in pairs]
        with torch.enable_grad():
            roots = differentiable(function(*inputs))
        leaves, cotangents = differentiable(inputs), flat[len(inputs) :]
        return torch.autograd.grad(roots, leaves, cotangents, materialize_grads=True)

    return gradients


def as_graph(function: Callable[..., Any], inputs: Sequence[Tensor]) -> GraphModule:
    """Export cannot trace `autograd.grad`, but it can trace this."""
    trace = make_fx(lambda *flat: function(*flat), tracing_mode="fake", _allow_non_fake_inputs=True)
    graph = trace(*inputs)
    graph.graph.set_codegen(torch.fx.graph.CodeGen())
    graph.recompile()
    return graph
