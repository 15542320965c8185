"""The fused attention kernel for CPUs."""

from typing import Any

import torch
from torch import Tensor

from metas import checks
from metas.checks import opmath_dtype, require
from metas.outputs import empty_in_order
from metas.registry import meta


def _check(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None) -> None:
    checks.dtype("query", query, checks.FLOATS)
    checks.same_dtype(query=query, key=key, value=value)
    checks.rank("query", query, 4)
    checks.rank("key", key, 4)
    batch, heads, queries, width = query.shape
    checks.shape("key", key, (batch, *key.shape[1:3], width))
    checks.shape("value", value, key.shape)
    text = "the heads of key ({}) must divide those of query ({})"
    require(key.shape[1] > 0 and heads % key.shape[1] == 0, text, key.shape[1], heads)
    if attn_mask is not None:
        checks.dtype("attn_mask", attn_mask, (query.dtype, torch.float32))
        checks.rank("attn_mask", attn_mask, 2, 4)
        scores = (batch, heads, queries, key.shape[2])
        for size, full in zip(attn_mask.shape[::-1], scores[::-1], strict=False):
            text = "attn_mask {} must broadcast to {}"
            require(checks.guard_or_false(size == 1) or size == full, text, attn_mask.shape, scores)


@meta("aten._scaled_dot_product_flash_attention_for_cpu", replaces="checks nothing")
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
    _check(query, key, value, attn_mask)
    require(dropout_p == 0, "dropout_p must be 0, got {}", dropout_p)
    accumulator = opmath_dtype(query.dtype)
    return torch.empty_like(query), empty_in_order(query, query.shape[:3], (0, 2, 1), accumulator)


@meta("aten._scaled_dot_product_flash_attention_for_cpu_backward", replaces="checks nothing")
def flash_attention_backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    *_: Any,
    **options: Any,
) -> tuple[Tensor, ...]:
    _check(query, key, value, options.get("attn_mask"))
    checks.same_dtype(query=query, grad_out=grad_out, out=out)
    checks.shape("grad_out", grad_out, query.shape)
    checks.shape("out", out, query.shape)
    return tuple(empty_in_order(t, t.shape, (0, 2, 1, 3)) for t in (query, key, value))
