"""The dtypes that kernels refuse, and that torch's metas let through."""

from types import SimpleNamespace as Call

import torch
from torch import Tensor

from metas import checks
from metas.checks import opmath_dtype, require
from metas.compat.devices import device_of
from metas.outputs import on_cpu
from metas.registry import validates

_INDICES = ("index", "indices", "maximum_indices", "offset2bag", "bag_size")
_WIDE_UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)


def _data_tensors(call: Call, but: tuple[str, ...] = ()) -> dict[str, Tensor]:
    named = vars(call).items()
    return {n: t for n, t in named if isinstance(t, Tensor) and n not in (*_INDICES, *but)}


@validates("aten._adaptive_avg_pool2d", "aten._adaptive_avg_pool3d", "aten.adaptive_max_pool2d")
@validates("aten.adaptive_max_pool3d", "aten._softmax", "aten._log_softmax")
@validates("aten._upsample_bicubic2d_aa_backward", "aten._upsample_bilinear2d_aa_backward")
@validates("aten._upsample_lanczos2d_aa_backward")
@validates("aten.bernoulli.default", "aten.celu", "aten.celu_", "aten.frac.default", "aten.frac_")
@validates("aten.gelu", "aten.glu.default", "aten.hardshrink.default")
@validates("aten.hardsigmoid.default", "aten.hardswish.default")
@validates("aten.logcumsumexp.default", "aten.log_sigmoid_forward")
@validates("aten.silu.default", "aten.softplus")
@validates("aten.multinomial", "aten.round.decimals")
@validates("aten.var.correction")
@validates("aten.normal.Tensor_Tensor", "aten.normal.float_Tensor", "aten.soft_margin_loss")
@validates("aten.cholesky", "aten.cholesky_inverse", "aten._linalg_eigh", "aten.linalg_lu")
@validates("aten.linalg_lu_factor_ex", "aten.linalg_solve_triangular")
@validates("aten._adaptive_avg_pool2d_backward", "aten._adaptive_avg_pool3d_backward")
@validates("aten.adaptive_max_pool2d_backward", "aten.adaptive_max_pool3d_backward")
@validates("aten.fractional_max_pool2d_backward", "aten.fractional_max_pool3d_backward")
@validates("aten.fractional_max_pool3d", "aten.max_pool3d_with_indices_backward")
@validates("aten.replication_pad1d_backward", "aten.replication_pad2d_backward")
@validates("aten.replication_pad3d_backward", "aten.binary_cross_entropy")
@validates("aten.multi_margin_loss_backward", "aten._weight_norm_interface_backward")
@validates("aten._cholesky_solve_helper", "aten.rrelu_with_noise_functional")
@validates("aten.native_layer_norm_backward", "aten.native_batch_norm_backward")
@validates("aten.batch_norm_backward")
@validates("aten.max_unpool2d", "aten.max_unpool3d", fixed={"on_cuda": checks.INTEGERS})
@validates("aten.upsample_nearest2d_backward", fixed={"on_cuda": (torch.uint8,)})
@validates("aten._upsample_nearest_exact2d_backward", fixed={"on_cuda": (torch.uint8,)})
def check_first_is_inexact(call: Call, on_cuda: tuple[torch.dtype, ...] = ()) -> None:
    name, first = next(iter(_data_tensors(call).items()))
    checks.kernel_dtype(name, first, (*checks.INEXACT, *(() if on_cpu(first) else on_cuda)))


@validates("aten.soft_margin_loss_backward", "aten.binary_cross_entropy_with_logits")
def check_self_is_floating(call: Call) -> None:
    checks.dtype("self", call.self, checks.FLOATS)


@validates("aten.im2col", "aten.col2im", fixed={"also": torch.bool})
@validates("aten._upsample_bicubic2d_aa.default", fixed={"also": torch.uint8})
@validates("aten._upsample_bilinear2d_aa.default", fixed={"also": torch.uint8})
@validates("aten._upsample_lanczos2d_aa.default", fixed={"also": torch.uint8})
def check_self_is_inexact_or(call: Call, also: torch.dtype) -> None:
    checks.kernel_dtype("self", call.self, (*checks.INEXACT, also))


@validates("aten.bitwise_and.Scalar_Tensor", "aten.bitwise_or.Scalar_Tensor")
@validates("aten.bitwise_xor.Scalar_Tensor", "aten.bitwise_left_shift", "aten.bitwise_left_shift_")
@validates("aten.bitwise_right_shift", "aten.bitwise_right_shift_", "aten.gcd.default", "aten.gcd_")
def check_all_are_integers(call: Call) -> None:
    for name, tensor in _data_tensors(call).items():
        checks.kernel_dtype(name, tensor, (*checks.INTEGERS, torch.bool, *_WIDE_UNSIGNED))


@validates("aten._adaptive_avg_pool3d_backward", "aten.adaptive_max_pool3d_backward")
@validates("aten.avg_pool2d_backward", "aten.avg_pool3d_backward")
@validates("aten.fractional_max_pool2d_backward", "aten.fractional_max_pool3d_backward")
@validates("aten.fractional_max_pool3d", "aten.max_pool3d_with_indices_backward")
@validates("aten.reflection_pad1d_backward", "aten.reflection_pad2d_backward")
@validates("aten.reflection_pad3d_backward", "aten.replication_pad1d_backward")
@validates("aten.replication_pad2d_backward", "aten.replication_pad3d_backward")
@validates("aten._prelu_kernel", "aten._prelu_kernel_backward", "aten.glu_backward")
@validates("aten.log_sigmoid_backward", "aten.addbmm", "aten.addmm.default")
@validates("aten.mv", "aten.linalg_cross", "aten._cholesky_solve_helper")
@validates("aten.complex", "aten.heaviside.default", "aten.heaviside_")
@validates("aten.index_add.default", "aten.index_add_", "aten.index_copy.default")
@validates("aten.index_copy_.default", "aten.index_reduce", "aten.index_reduce_", "aten.put")
@validates("aten.put_", "aten.rrelu_with_noise_functional")
@validates("aten.binary_cross_entropy", fixed={"but": ("weight",)})
@validates("aten.binary_cross_entropy_backward", fixed={"but": ("weight",)})
@validates("aten.multi_margin_loss_backward", fixed={"but": ("target",)})
@validates("aten.multilabel_margin_loss_backward", fixed={"but": ("target",)})
@validates("aten.nll_loss_backward", "aten.nll_loss2d_backward", fixed={"but": ("target",)})
@validates("aten._weight_norm_interface_backward", fixed={"but": ("saved_norms",)})
def check_same_dtype(call: Call, but: tuple[str, ...] = ()) -> None:
    checks.same_dtype(**_data_tensors(call, but))


@validates("aten._softmax_backward_data", "aten._log_softmax_backward_data")
def check_softmax_gradient(call: Call) -> None:
    checks.shape("grad_output", call.grad_output, call.output.shape)
    checks.same_dtype(grad_output=call.grad_output, output=call.output)


@validates("aten.native_layer_norm", "aten.native_layer_norm_backward", "aten.native_group_norm")
@validates("aten.native_group_norm_backward", "aten.native_batch_norm_backward")
@validates("aten.batch_norm_backward")
def check_mixed_precision(call: Call) -> None:
    """On the CPU, parameters and statistics are in the input's dtype, or all in float32."""
    if hasattr(call, "grad_out"):
        checks.same_dtype(input=call.input, grad_out=call.grad_out)
    others = [
        t
        for t in _data_tensors(call, ("input", "grad_out", "reserve")).values()
        if not checks.guard_or_false(t.numel() == 0)
    ]
    allowed = {call.input.dtype, opmath_dtype(call.input.dtype)}
    fits = device_of(call.input).type != "cpu" or {t.dtype for t in others} <= allowed
    require(fits, "the parameters must have the dtype of input, or float32 for 16 bits")


@validates("aten.adaptive_max_pool2d_backward", "aten.adaptive_max_pool3d_backward")
@validates("aten.fractional_max_pool2d_backward", "aten.fractional_max_pool3d_backward")
@validates("aten.max_pool3d_with_indices_backward", "aten.index_copy.default")
@validates("aten.index_copy_.default", "aten.put", "aten.put_", "aten.index_add.default")
@validates("aten.index_add_", "aten.index_reduce", "aten.index_reduce_")
@validates("aten._embedding_bag_backward", "aten._embedding_bag_dense_backward")
@validates("aten._embedding_bag_per_sample_weights_backward")
@validates("aten.max_pool2d_with_indices_backward")
def check_indices_are_integers(call: Call) -> None:
    for name, value in vars(call).items():
        if name in _INDICES:
            checks.dtype(name, value, checks.INTEGERS)


@validates("aten._foreach_norm.Scalar")
def check_list_is_inexact(call: Call) -> None:
    for tensor in call.self:
        checks.dtype("self", tensor, checks.INEXACT)


@validates("aten.repeat_interleave.Tensor")
def check_repeats(call: Call) -> None:
    checks.kernel_dtype("repeats", call.repeats, checks.INDICES)


@validates("aten.randn.default")
def check_result_is_inexact(call: Call) -> None:
    is_inexact = call.dtype in (None, *checks.INEXACT, torch.complex32)
    require(is_inexact, "dtype must be floating or complex", error=NotImplementedError)


@validates("aten.convolution.default", "aten._convolution.default")
def check_bias(call: Call) -> None:
    checks.same_dtype(input=call.input, bias=call.bias)
