"""The fused optimizers, and the ops of `GradScaler`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from metas import checks, schemas
from metas.checks import require
from metas.outputs import on_cpu
from metas.registry import composite, meta

Tensors = Sequence[Tensor]
_EMPTY = "fails to take out the writes if a list is empty, as without amsgrad"
_UNCHECKED = "accepts lists that do not belong together"


def _check_scalars(dtype: torch.dtype = torch.float32, **tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None:
            require(tensor.numel() == 1, "{} must have one element", name)
            checks.dtype(name, tensor, (dtype,))


def _has_narrow_moments(call: dict[str, Any]) -> bool:
    """Adam's CUDA kernel can keep the moments of float32 weights in bfloat16."""
    firsts = [tensors[0] for tensors in (call["self"], call.get("exp_avgs")) if tensors]
    return [t.dtype for t in firsts] == [torch.float32, torch.bfloat16] and not on_cpu(firsts[0])


def _check_step(*args: Any, **kwargs: Any) -> None:
    call = schemas.bind(checks.current_op(), args, kwargs)
    _check_scalars(grad_scale=call["grad_scale"], found_inf=call["found_inf"])
    if isinstance(lr := call["lr"], Tensor):
        require(lr.numel() == 1, "lr must have one element")
    weights = call["self"]
    is_used = {"max_exp_avg_sqs": call.get("amsgrad"), "momentum_buffer_list": call.get("momentum")}
    for name, tensors in list(call.items())[: len(args)]:
        count = len(weights) if is_used.get(name, True) else 0
        require(len(tensors) == count, "{} must hold {} tensors, got {}", name, count, len(tensors))
        for weight, tensor in zip(weights, tensors, strict=False):
            checks.kernel_dtype("self", weight)
            if name == "state_steps":
                require(tensor.numel() == 1, "each of state_steps must have one element")
            else:
                checks.shape(name, tensor, weight.shape)
                if "exp_avg" in name and _has_narrow_moments(call):
                    checks.dtype(name, tensor, (torch.bfloat16,))
                else:
                    checks.same_dtype(**{"self": weight, name: tensor})


def _has_an_empty_list(*lists: Tensors, **_options: Any) -> bool:
    return not all(lists)


@composite("aten._fused_adam_", "aten._fused_adamw_", when=_has_an_empty_list, replaces=_EMPTY)
@composite("aten._fused_sgd_", "aten._fused_adagrad_", when=_has_an_empty_list, replaces=_EMPTY)
@torch.no_grad()
def step_in_place(*lists: Tensors, **options: Any) -> None:
    op = checks.current_op()
    functional = getattr(getattr(torch.ops.aten, op._opname[:-1]), op._overloadname)
    for tensors, results in zip(lists, functional(*lists, **options), strict=False):
        for tensor, result in zip(tensors, results, strict=True):
            tensor.copy_(result)


@meta("aten._fused_adam.default", replaces=_UNCHECKED)
@meta("aten._fused_adam.tensor_lr", "aten._fused_adamw", any_device=["lr"])
@meta("aten._fused_sgd", "aten._fused_adagrad", any_device=["lr"])
def step(*lists: Tensors, **options: Any) -> tuple[list[Tensor], ...]:
    """The new value of each list that the in-place form writes to."""
    _check_step(*lists, **options)
    written = lists[: len(checks.current_op()._schema.returns)]
    return tuple([torch.empty_like(tensor) for tensor in tensors] for tensors in written)


@meta("aten._amp_foreach_non_finite_check_and_unscale_", replaces="checks too little")
def unscale_in_place(self: Tensors, found_inf: Tensor, inv_scale: Tensor) -> None:
    _check_scalars(found_inf=found_inf, inv_scale=inv_scale)
    for tensor in self:
        checks.kernel_dtype("self", tensor)


@meta("aten._amp_foreach_non_finite_check_and_unscale")
def unscale(self: Tensors, found_inf: Tensor, inv_scale: Tensor) -> tuple[list[Tensor], Tensor]:
    unscale_in_place(self, found_inf, inv_scale)
    return [torch.empty_like(tensor) for tensor in self], torch.empty_like(found_inf)


@meta("aten._amp_update_scale_")
def update_scale_in_place(
    self: Tensor, growth_tracker: Tensor, found_inf: Tensor, *_: Any
) -> Tensor:
    _check_scalars(self=self, found_inf=found_inf)
    _check_scalars(torch.int32, growth_tracker=growth_tracker)
    return self


@meta("aten._amp_update_scale")
def update_scale(self: Tensor, growth_tracker: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    update_scale_in_place(self, growth_tracker, *rest)
    return torch.empty_like(self), torch.empty_like(growth_tracker)
