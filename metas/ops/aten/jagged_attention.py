"""Attention on jagged tensors on the CPU, where torch would split them into a list of rows."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from metas.compat.nested import is_jagged_in, longest_row, with_values
from metas.registry import jagged_form

aten = torch.ops.aten


def _is_supported(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> bool:
    """Eager refuses a mask, whether causal or explicit."""
    is_plain = attn_mask is None and not is_causal and query.device.type == "cpu"
    return is_plain and all(is_jagged_in(t, 2) and t.ndim == 4 for t in (query, key, value))


def _tokens(x: Tensor) -> Tensor:
    """(tokens, heads, features)."""
    return x.transpose(1, 2).values()


def _padded(x: Any, longest: int) -> Tensor:
    tokens = _tokens(x)
    rows = aten._jagged_to_padded_dense_forward(tokens.flatten(1), [x.offsets()], [longest], 0.0)
    return rows.unflatten(2, tokens.shape[1:]).transpose(1, 2)


@jagged_form("aten.scaled_dot_product_attention.default", when=_is_supported)
def attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    """Rows are padded to `max_seqlen`; where that is unknown, to the number of all tokens."""
    queries, keys = (longest_row(x) or _tokens(x).shape[0] for x in (query, key))
    lengths = key.offsets()[1:] - key.offsets()[:-1]
    aten._assert_async.msg((lengths <= keys).all(), "a row of key is longer than its max_seqlen")
    is_key = torch.arange(keys, device=lengths.device) < lengths[:, None, None, None]
    padded = (_padded(query, queries), _padded(key, keys), _padded(value, keys))
    rows = scaled_dot_product_attention(*padded, is_key, dropout_p, **options).transpose(1, 2)
    total = _tokens(query).shape[0]
    tokens = aten._padded_dense_to_jagged_forward(rows.flatten(2), [query.offsets()], total)
    return with_values(query, tokens.unflatten(1, rows.shape[2:])).transpose(1, 2)
