"""The fused attention kernel for CPUs."""

from torch import Tensor

from decomps.blocks.attention import Attention
from decomps.blocks.blockwise_attention import BlockwiseAttention, should_use_blocks
from decomps.blocks.indexing import arange
from decomps.core.registry import decomposition
from metas import checks


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float | None,
    mask: Tensor | None,
    is_causal: bool,
) -> Attention | BlockwiseAttention:
    if should_use_blocks(query, key):
        return BlockwiseAttention(query, key, value, scale, mask, 0 if is_causal else None)
    if not is_causal:
        return Attention(query, key, value, scale, mask)
    ahead = arange(key.shape[2], key) > arange(query.shape[2], query)[:, None]
    return Attention(query, key, value, scale, mask, ahead)


@decomposition(
    "aten._scaled_dot_product_flash_attention_for_cpu",
    replaces="returns the attention weights for their log-sum-exp, which spoils the gradients",
)
def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """softmax(scale Q K^T + mask) V, and each row's log-sum-exp; both 0 for a fully masked row."""
    return _attention(query, key, value, scale, attn_mask, is_causal).forward()


@decomposition("aten._scaled_dot_product_flash_attention_for_cpu_backward")
def flash_attention_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, ...]:
    """With P = exp(S - logsumexp): dV = P^T dO, and dS = P (dO V^T - rowsum(dO O))."""
    attention = _attention(query, key, value, scale, attn_mask, is_causal)
    if logsumexp.ndim == 4:  # a joint graph that torch's own table made has the weights here
        logsumexp = attention.forward()[1]
    checks.shape("logsumexp", logsumexp, query.shape[:3])
    return attention.backward(grad_out, out, logsumexp)[:3]
