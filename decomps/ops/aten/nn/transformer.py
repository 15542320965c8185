"""The fused transformer layers for inference, and their parts."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from decomps.blocks.indexing import scalar
from decomps.core.registry import decomposition
from metas.checks import guard_or_false
from metas.ops.aten.transformer import PADDING_MASK, mask_kind


@decomposition("aten._masked_softmax")
def masked_softmax(
    self: Tensor, mask: Tensor, dim: int | None = None, mask_type: int | None = None
) -> Tensor:
    """The softmax of what the mask does not hide. A row that is all hidden is NaN."""
    if mask_kind(mask, self.ndim, mask_type) == PADDING_MASK:
        mask = mask[:, None, None]
    return torch.where(mask, -math.inf, self).softmax(-1 if dim is None else dim)


@decomposition("aten._masked_softmax_backward")
def masked_softmax_backward(
    grad_output: Tensor, output: Tensor, mask: Tensor, dim: int | None = None
) -> Tensor:
    """y (g - sum(g y)), over what the mask does not hide, and 0 elsewhere."""
    total = torch.where(mask, 0, grad_output * output).sum(-1 if dim is None else dim, keepdim=True)
    return torch.atleast_1d(torch.where(mask, 0, output * (grad_output - total)))


def _heads(rows: Tensor, count: int) -> Tensor:
    return rows.unflatten(2, (count, rows.shape[2] // count)).transpose(1, 2)


@decomposition("aten._transform_bias_rescale_qkv")
def split_heads(qkv: Tensor, qkv_bias: Tensor, num_heads: int) -> tuple[Tensor, ...]:
    """The thirds of qkv + bias, by heads. The queries are divided by the root of their width."""
    thirds = (qkv + qkv_bias).split([qkv.shape[2] // 3] * 3, 2)
    query, key, value = (_heads(third, num_heads) for third in thirds)
    return query * scalar(query.shape[3], query).rsqrt(), key, value


@decomposition("aten._native_multi_head_attention")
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
    """Project, softmax(Q K^T / sqrt(d)) V for each head, and project again.

    As in the kernel, a float mask is not added: it hides where it is not 0. A query that sees no
    key gives NaN.
    """
    if guard_or_false(query.numel() == 0):
        return query, None
    thirds = (t.split([embed_dim] * 3) for t in (qkv_weight, qkv_bias))
    queries, keys, values = (
        _heads(functional.linear(*operands), num_head)
        for operands in zip((query, key, value), *thirds, strict=True)
    )
    scores = (queries * (embed_dim // num_head) ** -0.5) @ keys.mT
    weights = (
        scores.softmax(-1) if mask is None else masked_softmax(scores, mask.bool(), -1, mask_type)
    )
    output = functional.linear(
        (weights @ values).transpose(1, 2).flatten(2), proj_weight, proj_bias
    )
    if not need_weights:
        return output, None
    return output, weights.mean(1) if average_attn_weights else weights


@decomposition("aten._transformer_encoder_layer_fwd")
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
    """norm(x + f(x)), or x + f(norm(x)), with f self-attention and then a two-layer perceptron."""
    if guard_or_false(src.numel() == 0):
        return src

    def attend(x: Tensor) -> Tensor:
        layer = (embed_dim, num_heads, qkv_weight, qkv_bias, proj_weight, proj_bias)
        return multi_head_attention(x, x, x, *layer, mask, False, mask_type=mask_type)[0]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = functional.linear(x, ffn_weight_1, ffn_bias_1)
        hidden = functional.gelu(hidden) if use_gelu else hidden.relu()
        return functional.linear(hidden, ffn_weight_2, ffn_bias_2)

    def residual(
        block: Callable[[Tensor], Tensor], x: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        if norm_first:
            return x + block(functional.layer_norm(x, [embed_dim], weight, bias, eps))
        return functional.layer_norm(x + block(x), [embed_dim], weight, bias, eps)

    attended = residual(attend, src, norm_weight_1, norm_bias_1)
    return residual(feed_forward, attended, norm_weight_2, norm_bias_2)
