"""Why a meta of ours answers otherwise than stock torch, for CUDA tensors.

Each row has a reason, what differs, and the ops. What differs is a field of `calls.form`, the
number of outputs ("count"), or that only ours "accepts" or "refuses" the call.
"""

from metas import schemas

_ROWS = [
    (
        "one TensorIterator serves both devices, and orders the result by its operands in turn",
        "strides",
        """addr copysign.Tensor div.Tensor_mode elu_backward hardsigmoid_backward
        hardswish_backward hardtanh_backward soft_margin_loss_backward softplus_backward""",
    ),
    (
        "one TensorIterator serves both devices, and promotes the dtypes",
        "dtype",
        "threshold_backward",
    ),
    ("code that both devices share promotes 0-D blocks as numbers", "dtype", "block_diag"),
    (
        "code that both devices share makes the result in the dtype of self",
        "dtype",
        """huber_loss mse_loss_backward smooth_l1_loss_backward soft_margin_loss
        soft_margin_loss_backward""",
    ),
    (
        "code that both devices share makes the result contiguous",
        "strides",
        """any.dims huber_loss_backward mse_loss_backward smooth_l1_loss_backward
        normal.float_Tensor _foreach_pow.ScalarAndTensor _transformer_encoder_layer_fwd""",
    ),
    (
        "the CUDA kernel makes the result contiguous",
        "strides",
        """_fused_rms_norm_backward _standard_gamma poisson glu_backward nll_loss2d_forward
        fbgemm.permute_pooled_embs fbgemm.permute_pooled_embs_auto_grad""",
    ),
    (
        "the result is made like self, without its gaps",
        "strides",
        "binary_cross_entropy_backward uniform",
    ),
    (
        "the CUDA kernel keeps channels last in training, and is contiguous otherwise",
        "strides",
        "batch_norm_backward native_batch_norm_backward",
    ),
    (
        "the CUDA kernel keeps channels last, however few the channels are",
        "strides",
        "upsample_trilinear3d.default",
    ),
    ("the kernels gather slices, and move their axis back", "strides", "unique_dim"),
    ("stock torch does not wrap a negative dim", "shape", "unique_consecutive"),
    (
        "the running statistics are updated in place, so they keep their dtype",
        "dtype",
        "_batch_norm_with_update_functional _native_batch_norm_legit_functional",
    ),
    (
        "the kernels resize the state of an observer that has seen nothing",
        "shape",
        "_fused_moving_avg_obs_fq_helper_functional",
    ),
    (
        "the kernels leave out weights that nobody asked for",
        "count",
        "_native_multi_head_attention",
    ),
    (
        "the number of packed rows depends on the lengths, and batch_sizes is int64 on the CPU",
        "shape dtype device",
        "_pack_padded_sequence",
    ),
    (
        "the CUDA kernel makes the norms like g, in float32; stock torch refuses integers sooner",
        "shape dtype accepts",
        "_weight_norm_interface",
    ),
    ("the loss of a single sample is 0-D", "shape", "multilabel_margin_loss_forward"),
    ("offsets win over lengths, in code that both devices share", "shape", "segment_reduce"),
    (
        "stock torch divides by the number of elements, which may be 0",
        "accepts",
        "huber_loss_backward mse_loss_backward smooth_l1_loss_backward",
    ),
    (
        "the kernels take uint8 targets, and a target of one element for a single sample",
        "accepts",
        "nll_loss_forward nll_loss_backward",
    ),
    ("stock torch fails on a valid call", "accepts", "_thnn_fused_lstm_cell baddbmm.dtype"),
    ("the kernel makes the buffer of all weights if it gets none", "count", "_cudnn_rnn"),
    (
        "the kernel makes contiguous gradients, and none unasked",
        "count strides",
        "_efficient_attention_backward",
    ),
    ("the CUDA kernel falls back on mm for float32 and float16", "accepts", "_grouped_mm"),
    (
        "stock torch runs a kernel that cannot take these fake tensors",
        "accepts",
        "conv_tbc mkldnn_convolution _foreach_addcdiv.Tensor _foreach_addcmul.Tensor",
    ),
    ("the CUDA kernel has float32 and float64 alone", "refuses", "_cdist_forward _pdist_forward"),
    ("the kernels want the scale in float32", "refuses", "_amp_update_scale _amp_update_scale_"),
    ("cuBLAS wants matrices of one dtype", "refuses", "mm.default"),
    (
        "FBGEMM's kernels pad into a new, contiguous tensor",
        "strides",
        "fbgemm.jagged_dense_elementwise_add fbgemm.jagged_dense_elementwise_mul_backward",
    ),
    (
        "FBGEMM's meta ignores the number of rows that the caller gives",
        "shape",
        "fbgemm.jagged_index_select fbgemm.jagged_index_select_2d_forward_v2",
    ),
    ("FBGEMM's meta gives floats for integers", "dtype", "fbgemm.kt_regroup_arguments"),
    (
        "FBGEMM's meta fails on a valid call",
        "accepts",
        "fbgemm.jagged_slice fbgemm.masked_select_jagged_1d fbgemm.pack_segments_v2",
    ),
]


def reasons_for(op):
    """From what differs to why."""
    name = str(op).removeprefix("aten.")
    spellings = {name, name.rsplit(".", 1)[0]}
    return {
        aspect: reason
        for reason, aspects, names in _ROWS
        if spellings & set(names.split())
        for aspect in aspects.split()
    }


def named_ops():
    """Without FBGEMM's, which may not be defined."""
    names = (name for _, _, names in _ROWS for name in names.split())
    return {op for n in names if "fbgemm" not in n for op in schemas.functional_overloads(n)}
