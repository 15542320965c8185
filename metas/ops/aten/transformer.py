"""The fused transformer layers for inference, and their parts."""

import torch
from torch import Tensor

from metas import checks
from metas.checks import guard_or_false, opmath_dtype, require
from metas.registry import meta

ATTENTION_MASK, PADDING_MASK, FULL_MASK = range(3)
"""The values of `mask_type`, for masks of shape (L, L), (batch, L) and that of the scores."""


def mask_kind(mask: Tensor, rank: int, mask_type: int | None) -> int | None:
    """The kernel heeds `mask_type` only for a 2-D mask of 4-D scores."""
    return mask_type if (mask.ndim, rank) == (2, 4) else FULL_MASK


def _check_mask(mask: Tensor, scores: tuple[checks.Size, ...], mask_type: int | None) -> None:
    kind = mask_kind(mask, len(scores), mask_type)
    checks.one_of("mask_type", kind, (ATTENTION_MASK, PADDING_MASK, FULL_MASK))
    if kind == FULL_MASK:
        checks.shape("mask", mask, scores)
    else:
        require(scores[2] == scores[3], "a 2-D mask needs square scores, got {}", scores)
        checks.shape("mask", mask, (scores[0 if kind == PADDING_MASK else 2], scores[3]))


@meta("aten._masked_softmax")
def masked_softmax(
    self: Tensor, mask: Tensor, dim: int | None = None, mask_type: int | None = None
) -> Tensor:
    checks.dtype("mask", mask, (torch.bool,))
    _check_mask(mask, tuple(self.shape), mask_type)
    checks.dimension("dim", dim or 0, self.ndim)
    checks.kernel_dtype("self", self)
    return self.new_empty(self.shape)


@meta("aten._masked_softmax_backward")
def masked_softmax_backward(
    grad_output: Tensor, output: Tensor, mask: Tensor, dim: int | None = None
) -> Tensor:
    checks.dtype("mask", mask, (torch.bool,))
    checks.shape("mask", mask, grad_output.shape)
    checks.shape("output", output, grad_output.shape)
    checks.dimension("dim", dim or 0, output.ndim)
    checks.kernel_dtype("grad_output", grad_output)
    checks.same_dtype(grad_output=grad_output, output=output)
    return grad_output.new_empty(grad_output.shape or (1,))


def _check_heads(width: checks.Size, heads: int) -> None:
    text = "the number of heads ({}) must be positive, and divide the width ({})"
    require(heads > 0 and width % heads == 0, text, heads, width)


@meta("aten._transform_bias_rescale_qkv")
def split_heads(qkv: Tensor, qkv_bias: Tensor, num_heads: int) -> tuple[Tensor, ...]:
    checks.rank("qkv", qkv, 3, error=IndexError if qkv.ndim < 3 else RuntimeError)
    batch, length, width = qkv.shape
    require(width % 3 == 0, "the width of qkv must be a multiple of 3, got {}", width)
    _check_heads(width // 3, num_heads)
    checks.kernel_dtype("qkv", qkv)
    checks.same_dtype(qkv=qkv, qkv_bias=qkv_bias)
    checks.shape("qkv_bias", qkv_bias, (width,))
    return tuple(qkv.new_empty((batch, num_heads, length, width // (3 * num_heads))) for _ in "qkv")


def _check_shapes(like: Tensor, **wanted: tuple[Tensor, tuple[checks.Size, ...]]) -> None:
    for name, (tensor, shape) in wanted.items():
        checks.shape(name, tensor, shape)
        checks.same_dtype(input=like, **{name: tensor})


@meta(
    "aten._native_multi_head_attention",
    replaces="checks nothing, and gives an empty tensor for weights that the kernel leaves out",
)
def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim: int,
    num_head: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    checks.rank("query", query, 3)
    checks.rank("proj_weight", proj_weight, 2)
    (batch, length, _), outputs = query.shape, proj_weight.shape[0]
    _check_heads(embed_dim, num_head)
    _check_shapes(
        query,
        query=(query, (batch, length, embed_dim)),
        key=(key, query.shape),
        value=(value, query.shape),
        qkv_weight=(qkv_weight, (3 * embed_dim, embed_dim)),
        qkv_bias=(qkv_bias, (3 * embed_dim,)),
        proj_weight=(proj_weight, (outputs, embed_dim)),
        proj_bias=(proj_bias, (outputs,)),
    )
    if guard_or_false(query.numel() == 0):
        return torch.empty_like(query), None
    checks.kernel_dtype("query", query)
    scores = (batch, num_head, length, length)
    if mask is not None:
        _check_mask(mask, scores, mask_type)
    weights = query.new_empty((batch, length, length) if average_attn_weights else scores)
    return query.new_empty((batch, length, outputs)), weights if need_weights else None


@meta("aten._transformer_encoder_layer_fwd", replaces="checks nothing, and has wrong strides")
def encoder_layer(
    src: Tensor,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    proj_weight: Tensor,
    proj_bias: Tensor,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Tensor,
    norm_bias_1: Tensor,
    norm_weight_2: Tensor,
    norm_bias_2: Tensor,
    ffn_weight_1: Tensor,
    ffn_bias_1: Tensor,
    ffn_weight_2: Tensor,
    ffn_bias_2: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Tensor:
    if guard_or_false(src.numel() == 0):
        return torch.empty_like(src)
    if norm_first:
        checks.kernel_dtype("src", src)
    projections = (qkv_weight, qkv_bias, proj_weight, proj_bias)
    multi_head_attention(
        src, src, src, embed_dim, num_heads, *projections, mask, mask_type=mask_type
    )
    checks.rank("ffn_weight_1", ffn_weight_1, 2)
    hidden, row = ffn_weight_1.shape[0], (embed_dim,)
    _check_shapes(
        src,
        proj_bias=(proj_bias, row),
        ffn_weight_1=(ffn_weight_1, (hidden, embed_dim)),
        ffn_bias_1=(ffn_bias_1, (hidden,)),
        ffn_weight_2=(ffn_weight_2, (embed_dim, hidden)),
        ffn_bias_2=(ffn_bias_2, row),
    )
    for weight, bias in ((norm_weight_1, norm_bias_1), (norm_weight_2, norm_bias_2)):
        _check_shapes(weight, norm_weight=(weight, row), norm_bias=(bias, row))
        checks.dtype("norm_weight", weight, (src.dtype, opmath_dtype(src.dtype)))
    return src.new_empty(src.shape)
