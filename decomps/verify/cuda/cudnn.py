"""The ops of cuDNN that torch's own CPU kernels can compute."""

from types import SimpleNamespace as Call
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._prims_common import suggest_memory_format

from decomps.verify.cuda import cpu_kernel, to_opmath

aten = torch.ops.aten


@cpu_kernel("cudnn_convolution.default", "cudnn_convolution_transpose")
@cpu_kernel("cudnn_convolution_relu", "cudnn_convolution_add_relu")
@cpu_kernel("_conv_depthwise2d", "conv_depthwise3d")
def convolution(call: Call) -> Tensor:
    tensors = to_opmath([call.self, call.weight, getattr(call, "bias", None)])
    options = {name: getattr(call, name) for name in ("stride", "padding", "dilation")}
    options["groups"] = getattr(call, "groups", call.self.shape[1])
    kind = "conv_transpose" if hasattr(call, "output_padding") else "conv"
    options |= {"output_padding": call.output_padding} if kind == "conv_transpose" else {}
    output = getattr(F, f"{kind}{call.self.ndim - 2}d")(*tensors, **options)
    if hasattr(call, "z"):
        output = torch.add(output, call.z, alpha=1 if call.alpha is None else call.alpha)
    output, layout = output.relu() if "relu" in call.name else output, torch.contiguous_format
    for tensor in (call.self, call.weight) if call.name.startswith("cudnn") else ():
        if (
            tensor.dtype != torch.float64
            and suggest_memory_format(tensor) != torch.contiguous_format
        ):
            layout = suggest_memory_format(tensor)
    return output.to(call.self.dtype).clone(memory_format=layout)


@cpu_kernel("cudnn_grid_sampler")
def grid_sampler(call: Call) -> Tensor:
    return F.grid_sample(to_opmath(call.self), to_opmath(call.grid), align_corners=True).to(
        call.self.dtype
    )


@cpu_kernel("cudnn_grid_sampler_backward")
def grid_sampler_backward(call: Call) -> tuple[Tensor, ...]:
    tensors = to_opmath([call.grad_output, call.self, call.grid])
    grads = aten.grid_sampler_2d_backward(*tensors, 0, 0, True, [True, True])
    return tuple(grad.to(call.self.dtype).contiguous() for grad in grads)


@cpu_kernel("cudnn_affine_grid_generator")
def affine_grid(call: Call) -> Tensor:
    size = [call.N, max(call.C, 1), call.H, call.W]
    return aten.affine_grid_generator(to_opmath(call.theta), size, True).to(call.theta.dtype)


@cpu_kernel("cudnn_affine_grid_generator_backward")
def affine_grid_backward(call: Call) -> Tensor:
    size = [call.N, max(call.C, 1), call.H, call.W]
    grad = aten.affine_grid_generator_backward(to_opmath(call.grad).contiguous(), size, True)
    return grad.to(call.grad.dtype).contiguous()


@cpu_kernel("_cudnn_ctc_loss")
def ctc_loss(call: Call) -> tuple[Tensor, Tensor]:
    if call.log_probs.dtype not in (torch.float32, torch.float64):
        raise NotImplementedError(f"cuDNN has no CTC loss for {call.log_probs.dtype}")
    problem = (
        call.log_probs.log_softmax(2),
        call.targets.contiguous(),
        call.input_lengths,
        call.target_lengths,
    )
    loss, alpha = aten._ctc_loss(*problem)
    grad = aten._ctc_loss_backward(torch.ones_like(loss), *problem, loss, alpha, 0, True)
    return loss.masked_fill(loss.isposinf(), 0), grad.contiguous()


@cpu_kernel("cudnn_batch_norm")
def batch_norm(call: Call) -> tuple[Tensor, ...]:
    tensors = (call.input, call.weight, call.bias, call.running_mean, call.running_var)
    options = (call.training, call.exponential_average_factor, call.epsilon)
    return *aten.native_batch_norm(*tensors, *options), torch.empty(0, dtype=torch.uint8)


@cpu_kernel("cudnn_batch_norm_backward")
def batch_norm_backward(call: Call) -> Any:
    tensors = (call.grad_output, call.input, call.weight, None, None, call.save_mean, call.save_var)
    return aten.native_batch_norm_backward(*tensors, True, call.epsilon, [True] * 3)
