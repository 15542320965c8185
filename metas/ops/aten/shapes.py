"""The ranks and sizes that kernels refuse or misread, and that torch's metas let through."""

import math
from types import SimpleNamespace as Call

import torch

from metas import checks
from metas.checks import opmath_dtype, require
from metas.registry import validates


@validates("aten._adaptive_avg_pool2d_backward", "aten.avg_pool2d_backward", fixed={"axes": 2})
@validates("aten.adaptive_max_pool2d_backward", fixed={"axes": 2})
@validates("aten.fractional_max_pool2d_backward", fixed={"axes": 2})
@validates("aten.max_pool2d_with_indices_backward", fixed={"axes": 2})
@validates("aten.replication_pad2d_backward", "aten.reflection_pad2d_backward", fixed={"axes": 2})
@validates("aten._adaptive_avg_pool3d_backward", "aten.avg_pool3d_backward", fixed={"axes": 3})
@validates("aten.adaptive_max_pool3d_backward", fixed={"axes": 3})
@validates("aten.fractional_max_pool3d_backward", fixed={"axes": 3})
@validates("aten.max_pool3d_with_indices_backward", fixed={"axes": 3})
@validates("aten.replication_pad3d_backward", "aten.reflection_pad3d_backward", fixed={"axes": 3})
@validates("aten.replication_pad1d_backward", "aten.reflection_pad1d_backward", fixed={"axes": 1})
def check_spatial_gradient(call: Call, axes: int) -> None:
    checks.rank("self", call.self, axes + 1, axes + 2)
    sizes = call.grad_output.shape
    checks.shape("grad_output", call.grad_output, (*call.self.shape[:-axes], *sizes[-axes:]))
    if hasattr(call, "indices"):
        checks.shape("indices", call.indices, sizes)


@validates("aten.fractional_max_pool3d")
def check_pooling_samples(call: Call) -> None:
    checks.rank("random_samples", call.random_samples, 3)
    batch = call.self.shape[0] if call.self.ndim == 5 else 1
    require(call.random_samples.shape[0] >= batch, "random_samples must cover the batch")
    wanted = (call.random_samples.shape[0], *call.self.shape[-4:-3], 3)
    checks.shape("random_samples", call.random_samples, wanted)


@validates("aten.addmm.default", "aten.addmv")
def check_addend(call: Call) -> None:
    is_vector = hasattr(call, "vec")
    product = call.mat.shape[:1] if is_vector else (*call.mat1.shape[:1], *call.mat2.shape[-1:])
    checks.expands_to("self", call.self, product)


@validates("aten.index_copy.default", "aten.index_copy_.default")
def check_index_copy(call: Call) -> None:
    if call.self.ndim and call.source.ndim:
        checks.rank("source", call.source, call.self.ndim)


@validates("aten.binary_cross_entropy", "aten.binary_cross_entropy_backward")
def check_binary_cross_entropy(call: Call) -> None:
    checks.shape("target", call.target, call.self.shape)
    for name in ("weight", "grad_output"):
        if (tensor := getattr(call, name, None)) is not None:
            checks.expands_to(name, tensor, call.self.shape)


@validates("aten.bernoulli.Tensor", "aten.bernoulli_.Tensor", fixed={"name": "p", "to": "self"})
@validates("aten.binary_cross_entropy_with_logits", fixed={"name": "self", "to": "target"})
@validates("aten._prelu_kernel_backward", fixed={"name": "weight", "to": "self"})
def check_broadcasts(call: Call, name: str, to: str) -> None:
    checks.expands_to(name, getattr(call, name), getattr(call, to).shape)


@validates("aten.rrelu_with_noise_functional", fixed={"name": "noise", "like": "self"})
@validates("aten.multilabel_margin_loss_backward", fixed={"name": "is_target", "like": "target"})
@validates("aten.native_batch_norm_backward", fixed={"name": "grad_out", "like": "input"})
@validates("aten.batch_norm_backward", fixed={"name": "grad_out", "like": "input"})
@validates("aten.native_layer_norm_backward", fixed={"name": "grad_out", "like": "input"})
def check_same_shape(call: Call, name: str, like: str) -> None:
    checks.shape(name, getattr(call, name), getattr(call, like).shape)


@validates("aten._native_batch_norm_legit.no_stats", "aten._native_batch_norm_legit_functional")
@validates("aten._native_batch_norm_legit_no_training", "aten._batch_norm_with_update_functional")
@validates("aten.native_batch_norm_backward", "aten.batch_norm_backward")
def check_per_channel(call: Call) -> None:
    for name, value in vars(call).items():
        is_per_channel = name in ("weight", "bias") or name.startswith(("running_", "save_"))
        if is_per_channel and value is not None and not checks.guard_or_false(value.numel() == 0):
            checks.shape(name, value, call.input.shape[1:2])


@validates("aten.native_layer_norm_backward")
def check_layer_norm(call: Call) -> None:
    kept = call.input.shape[: call.input.ndim - len(call.normalized_shape)]
    checks.shape("input", call.input, (*kept, *call.normalized_shape))
    for name in ("weight", "bias"):
        if getattr(call, name) is not None:
            checks.shape(name, getattr(call, name), call.normalized_shape)
    for statistic in (call.mean, call.rstd):
        fits = statistic.numel() == math.prod(kept) and statistic.ndim <= call.input.ndim
        require(fits, "mean and rstd must hold one value for each row of input")


@validates("aten.native_group_norm", "aten.native_group_norm_backward")
def check_group_norm(call: Call) -> None:
    checks.shape("input", call.input, (call.N, call.C, *call.input.shape[2:]))
    if call.weight is not None:
        checks.shape("weight", call.weight, (call.C,))


@validates("aten._weight_norm_interface_backward")
def check_weight_norm(call: Call) -> None:
    checks.dtype("saved_norms", call.saved_norms, [opmath_dtype(call.saved_g.dtype)])
    for tensor in (call.saved_g, call.saved_norms):
        require(
            tensor.numel() == call.saved_v.shape[call.dim],
            "there must be a norm for each index along dim",
        )


@validates("aten._softmax")
def check_softmax(call: Call) -> None:
    checks.dimension("dim", call.dim, call.self.ndim)


@validates("aten.diagonal_scatter")
def check_diagonal_scatter(call: Call) -> None:
    checks.shape("src", call.src, call.self.diagonal(call.offset, call.dim1, call.dim2).shape)


@validates("aten.select_scatter")
def check_select_scatter(call: Call) -> None:
    dim = checks.dimension("dim", call.dim, call.self.ndim)
    checks.shape("src", call.src, (*call.self.shape[:dim], *call.self.shape[dim + 1 :]))
    text, size = "index {} is out of range for a size of {}", call.self.shape[dim]
    for is_within in (call.index >= -size, call.index < size):
        require(is_within, text, call.index, size, error=IndexError)


@validates("aten.masked_scatter_backward")
def check_masked_scatter(call: Call) -> None:
    checks.dtype("mask", call.mask, [torch.bool])
    checks.broadcast(grad_output=call.grad_output.shape, mask=call.mask.shape)


@validates("aten.log_sigmoid_backward")
def check_log_sigmoid_buffer(call: Call) -> None:
    """The CPU kernel reads `buffer`; other devices leave it empty."""
    sizes = call.grad_output.shape  # under vmap, it alone may have a batch
    checks.expands_to("self", call.self, sizes)
    if not checks.guard_or_false(call.buffer.numel() == 0):
        checks.expands_to("buffer", call.buffer, sizes)


@validates("aten.multi_margin_loss_backward")
def check_multi_margin_loss(call: Call) -> None:
    checks.rank("target", call.target, 0, 1)
    rows = call.self.shape[0] if call.self.ndim == 2 else 1
    require(call.target.numel() == rows, "target must hold a class for each row")
    if call.weight is not None:
        checks.shape("weight", call.weight, call.self.shape[-1:] or (1,))


@validates("aten._ctc_loss_backward")
def check_log_alpha(call: Call) -> None:
    checks.rank("log_alpha", call.log_alpha, 3)
    checks.same_dtype(log_probs=call.log_probs, log_alpha=call.log_alpha)


@validates("aten._scaled_dot_product_flash_attention_for_cpu_backward")
def check_logsumexp(call: Call) -> None:
    """In a joint graph that torch's own table made, `logsumexp` holds the weights instead."""
    if call.logsumexp.ndim != 4:
        checks.shape("logsumexp", call.logsumexp, call.query.shape[:3])
        checks.dtype("logsumexp", call.logsumexp, [opmath_dtype(call.query.dtype)])


@validates("aten._embedding_bag_backward", "aten._embedding_bag_dense_backward")
def check_embedding_bag(call: Call) -> None:
    for name in ("indices", "offset2bag", "bag_size"):
        checks.rank(name, getattr(call, name), 1)


@validates("aten.index_add.default", "aten.index_add_", "aten.index_reduce", "aten.index_reduce_")
def check_source_slices(call: Call) -> None:
    """For the ops that write `source[..., i, ...]` to `self[..., index[i], ...]`."""
    self, source, count = call.self, call.source, call.index.numel()
    dim = checks.dimension("dim", call.dim, self.ndim)
    checks.rank("index", call.index, 0, 1, error=IndexError)
    checks.dtype("index", call.index, checks.INDICES)
    if self.ndim and source.ndim:
        checks.shape("source", source, (*self.shape[:dim], count, *self.shape[dim + 1 :]))
    else:
        require(source.numel() == count and self.ndim <= 1, "source must fit index and self")


@validates("aten.put", "aten.put_")
def check_put(call: Call) -> None:
    text = "source must have as many elements as index"
    require(call.source.numel() == call.index.numel(), text, error=IndexError)


@validates("aten.bucketize.Tensor", "aten.bucketize.Scalar", fixed={"name": "boundaries"})
@validates("aten.repeat_interleave.Tensor", fixed={"name": "repeats"})
@validates("aten.bincount", fixed={"name": "self"})
def check_is_vector(call: Call, name: str) -> None:
    checks.rank(name, getattr(call, name), 1)


@validates("aten.searchsorted")
def check_searchsorted(call: Call) -> None:
    require(call.sorted_sequence.ndim > 0, "sorted_sequence must not be 0-D")


@validates("aten.lu_unpack")
def check_lu_unpack(call: Call) -> None:
    require(call.LU_data.ndim >= 2, "LU_data must be at least 2-D")
    if call.unpack_pivots:
        *batch, rows, columns = call.LU_data.shape
        checks.shape("LU_pivots", call.LU_pivots, (*batch, torch.sym_min(rows, columns)))


@validates("aten.ormqr")
def check_ormqr(call: Call) -> None:
    if call.self.ndim >= 2 and call.input2.ndim >= 1:
        count = torch.sym_min(*call.self.shape[-2:])
        require(call.input2.shape[-1] == count, "input2 must have a factor for each reflector")


@validates("aten._cholesky_solve_helper")
def check_cholesky_solve(call: Call) -> None:
    require(call.self.ndim >= 2, "self must be at least 2-D")
    checks.shape("A", call.A, (*call.self.shape[:-1], call.self.shape[-2]))


@validates("aten.glu_backward")
def check_glu(call: Call) -> None:
    sizes = list(call.self.shape)
    sizes[checks.dimension("dim", call.dim, call.self.ndim)] //= 2
    checks.expands_to("grad_output", call.grad_output, sizes)
