"""The fused attention kernel for CPUs.

Query heads that share a key head are stacked along the queries, so keys are never repeated.
"""

import math
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.extremes import peak_along
from decomps.blocks.indexing import arange
from decomps.core.entry import stays
from decomps.core.registry import decomposition
from metas import checks
from metas.checks import guard_or_false


def _grouped(per_query: Tensor, key: Tensor) -> Tensor:
    """(batch, heads, queries, n) as (batch * key heads, queries of a group, n)."""
    batch, heads, queries, n = per_query.shape
    return per_query.reshape(batch * key.shape[1], heads // key.shape[1] * queries, n)


def _times(per_query: Tensor, per_key: Tensor) -> Tensor:
    product = torch.bmm(_grouped(per_query, per_key), per_key.flatten(0, 1))
    return product.view(*per_query.shape[:3], per_key.shape[3])


def _scaled(values: Tensor, scale: float | None, query: Tensor) -> Tensor:
    if scale is not None:
        return values * scale
    return values * query.new_full((), query.shape[3]).rsqrt()


def _scores(
    query: Tensor, key: Tensor, is_causal: bool, attn_mask: Tensor | None, scale: float | None
) -> Tensor:
    scores = _scaled(_times(query, key.mT), scale, query)
    if attn_mask is not None:
        scores = scores + attn_mask
    if is_causal:
        is_ahead = arange(key.shape[2], key) > arange(query.shape[2], query)[:, None]
        scores = torch.where(is_ahead, -math.inf, scores)
    return scores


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
    if guard_or_false(key.shape[2] == 0):
        return torch.zeros_like(query), query.new_zeros(query.shape[:3])
    scores = _scores(query, key, is_causal, attn_mask, scale)
    peak = peak_along(scores, -1)
    is_masked = peak == -math.inf
    peak = torch.where(is_masked, 0, peak)
    weights = (scores - peak).exp()
    total = torch.where(is_masked, 1, weights.sum(-1, keepdim=True))
    return _times(weights, value) / total, (total.log() + peak).squeeze(-1)


def _heaviest(weights: Tensor) -> Tensor:
    """Any of a tie will do, and any key at all beside a NaN, so a stand-in can be cheap."""
    if stays(torch.ops.aten.argmax.default, weights, -1, True):
        return weights.argmax(-1, keepdim=True)
    is_peak = weights == weights.amax(-1, keepdim=True)
    keys = arange(weights.shape[-1], weights).float()
    found = (is_peak.float() * keys).amax(-1, keepdim=True).long()
    return found.clamp(max=weights.shape[-1] - 1)  # float32 rounds beyond 2^24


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
) -> tuple[Tensor, Tensor, Tensor]:
    """With P = exp(S - logsumexp): dV = P^T dO, and dS = P (dO V^T - rowsum(dO O))."""

    if logsumexp.ndim == 4:  # a joint graph that torch's own table made has the weights here
        options: Any = {"attn_mask": attn_mask, "scale": scale}
        logsumexp = flash_attention(query, key, value, dropout_p, is_causal, **options)[1]
    checks.shape("logsumexp", logsumexp, query.shape[:3])

    def per_key(weights: Tensor, rows: Tensor) -> Tensor:
        return torch.bmm(_grouped(weights, key).mT, _grouped(rows, key)).view(key.shape)

    weights = (_scores(query, key, is_causal, attn_mask, scale) - logsumexp[..., None]).exp()
    centred = _times(grad_out, value.mT)
    if not guard_or_false(key.shape[2] == 0):
        # Where one key has all the weight, dO V^T and dO O cancel. So measure both from its value.
        top = _heaviest(weights)
        rows = _grouped(top, key).expand(-1, -1, value.shape[3])
        offset = value.flatten(0, 1).gather(1, rows).view(out.shape) - out
        centred = centred - centred.gather(-1, top) + (grad_out * offset).sum(-1, keepdim=True)
    grad_scores = _scaled(weights * centred, scale, query)
    return _times(grad_scores, key), per_key(grad_scores, query), per_key(weights, grad_out)
