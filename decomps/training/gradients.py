"""A function's gradients as a program, which can be lowered like any model."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves

from decomps.ir.signatures import on_flat_tensors
from decomps.training.tracing import export_step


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


def export_gradients(
    gradients: Callable[..., Sequence[Tensor]], inputs: Sequence[Tensor]
) -> ExportedProgram:
    """The program of what `with_gradients` returns, which torch cannot export itself."""

    def step(_state: Any, args: Any, _kwargs: Any, _tracker: Any) -> tuple[Any, ...]:
        return gradients(*args), {}

    names = [f"input_{i}" for i in range(len(inputs))]
    return on_flat_tensors(export_step(step, {}, tuple(inputs), {}, names, None)[0])
