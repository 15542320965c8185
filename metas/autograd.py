"""Turning a gradient formula into an op's Autograd kernel."""

from collections.abc import Callable, Collection, Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.autograd import forward_ad
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from metas import checks, schemas
from metas.compat.dispatcher import below_autograd, call_with_torch_autograd, is_transforming
from metas.compat.tracing import is_comparing

Formula = Callable[[Any, SimpleNamespace], Mapping[str, Tensor | None]]


def needs_gradient(*args: Any, **kwargs: Any) -> bool:
    tensors = (t for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor))
    return torch.is_grad_enabled() and any(t.requires_grad for t in tensors)


def _has_tangent(value: Any) -> bool:
    return isinstance(value, Tensor) and forward_ad.unpack_dual(value).tangent is not None


def _with_forward_sizes(grad: Any, shape: torch.Size | None) -> Any:
    """Torch's partitioner fails if an unbacked size is read from an incoming gradient."""
    is_static = grad is None or shape is None or all(isinstance(size, int) for size in shape)
    return grad if is_static else grad.expand(shape)


def kernel(
    op: OpOverload,
    formula: Formula,
    saves: Collection[str],
    constant_outputs: Collection[int],
    materialize_grads: bool,
) -> Callable[..., Any]:
    """`formula(grad, call)` returns the gradients by argument name. `grad` nests like the output.

    `call` has the arguments and `output` as attributes. Only the tensors named in `saves` are kept;
    the others are replaced by their shapes, so the caller may free them or write to them. Without
    `materialize_grads`, an output that was not used has the gradient None.
    """

    class Differentiable(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, call_info: SimpleNamespace, *_tensors: Any) -> Any:
            output = below_autograd(op, *call_info.args, **call_info.kwargs)
            named = schemas.bind(op, call_info.args, call_info.kwargs)
            saved, ctx.saved_layout = tree_flatten(
                {n: (named | {"output": output})[n] for n in saves}
            )
            ctx.save_for_backward(*saved)
            ctx.set_materialize_grads(materialize_grads)
            ctx.call = tree_map_only(Tensor, lambda t: t.shape, named | {"output": output})
            outputs, call_info.layout = tree_flatten(output)
            ctx.output_layout, ctx.names = call_info.layout, call_info.names
            ctx.shapes = [None if t is None else t.shape for t in outputs]
            ctx.mark_non_differentiable(*(outputs[i] for i in constant_outputs))
            return tuple(outputs)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
            call = ctx.call | tree_unflatten(ctx.saved_tensors, ctx.saved_layout)
            grads = tuple(map(_with_forward_sizes, grads, ctx.shapes))
            found = formula(tree_unflatten(grads, ctx.output_layout), SimpleNamespace(**call))
            return None, *(found.get(name) for name in ctx.names)

    Differentiable.__name__ = Differentiable._backward_cls.__name__ = op._opname  # type: ignore[attr-defined]

    def differentiable(*args: Any, **kwargs: Any) -> Any:
        # A formula here has no rule for forward mode or `vmap`; ATen's own derivatives do.
        if op.namespace == "aten" and is_transforming():
            return call_with_torch_autograd(op, *args, **kwargs)
        if any(map(_has_tangent, tree_leaves((args, kwargs)))):
            raise NotImplementedError(f"{op} has no forward-mode derivative")
        if not needs_gradient(*args, **kwargs):
            return below_autograd(op, *args, **kwargs)
        named = schemas.bind(op, args, kwargs)
        tensors = {n: t for n, t in named.items() if isinstance(t, Tensor) and t.requires_grad}
        call_info = SimpleNamespace(args=args, kwargs=kwargs, names=list(tensors))
        outputs = Differentiable.apply(call_info, *tensors.values())
        return tree_unflatten(outputs, call_info.layout)

    return differentiable


def checking_kernel(op: OpOverload, check: Callable[[Tensor, Tensor], None]) -> Callable[..., Any]:
    """Torch's own derivative, before which `check(grad, output)` sees the last output.

    A comparison goes without the check, as its eager side does, and its cotangents are arbitrary.
    """

    def differentiable(*args: Any, **kwargs: Any) -> Any:
        outputs = call_with_torch_autograd(op, *args, **kwargs)
        if outputs[-1].requires_grad and not (is_transforming() or is_comparing()):
            value = outputs[-1].detach()

            def hook(grad: Tensor | None) -> None:
                if grad is not None:
                    with checks.errors_naming(op):
                        check(grad, value)

            outputs[-1].register_hook(hook)
        return outputs

    return differentiable
