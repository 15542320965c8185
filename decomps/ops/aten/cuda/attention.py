"""Flash, efficient and cuDNN attention. They differ in layouts and conventions alone."""

import math
from typing import Any

import torch
from torch import Tensor

from decomps.blocks import replayed_dropout
from decomps.blocks.attention import Attention
from decomps.blocks.blockwise_attention import BlockwiseAttention, should_use_blocks
from decomps.blocks.data_dependent import raise_if_any
from decomps.blocks.indexing import arange, pad
from decomps.blocks.packed_sequences import Sequences
from decomps.blocks.segments import lengths_of
from decomps.core.diagnostics import Declined
from decomps.core.registry import decomposition
from metas.checks import FLOATS, Size, guard_or_false
from metas.ops.aten.cuda.attention import CAUSAL_BOTTOM_RIGHT, AttentionCall

_LOGSUMEXP_OF_NO_KEYS = {"flash": math.inf, "efficient": 0.0, "cudnn": -math.inf}


class _Rows:
    """Converts a call's queries or keys to (batch, heads, length, width), and back."""

    def __init__(self, call: AttentionCall, like: Tensor, sequences: Sequences | None) -> None:
        self.call, self.like, self.sequences = call, like, sequences

    def padded(self, tensor: Tensor) -> Tensor:
        if self.sequences is None:
            return self.call.heads_first(tensor)
        return self.sequences.padded(tensor.flatten(0, -3)).transpose(1, 2)

    def restored(self, tensor: Tensor) -> Tensor:
        if self.sequences is None:
            return self.call.heads_first(tensor)
        packed = self.sequences.packed(tensor.transpose(1, 2))
        return packed.view(*self.like.shape[:-1], tensor.shape[3])

    def lengths(self) -> Tensor | Size:
        if self.sequences is None:
            return self.call.heads_first(self.like).shape[2]
        return self.sequences.lengths.view(-1, 1, 1, 1)


def _sequences(call: AttentionCall) -> tuple[Sequences | None, Sequences | None]:
    if not call.is_packed:
        return None, None
    starts, key_starts, pages = call.cum_seq_q, call.cum_seq_k, call.block_table
    assert starts is not None and call.max_q is not None
    queries = Sequences(lengths_of(starts), call.max_q, call.query.shape[-3])
    queries.starting_at(starts[:-1])
    used = lengths_of(key_starts) if call.seqused_k is None else call.seqused_k  # type: ignore[arg-type]
    size = call.key.shape[-3]
    if pages is not None:
        keys = Sequences(used, pages.shape[1] * size, call.key.shape[0] * size)
        return queries, keys.in_pages(pages, size)
    assert key_starts is not None
    # The efficient kernel has no use for the longest length of the keys, and reports it as 0.
    longest = size if call.max_k is None or guard_or_false(call.max_k == 0) else call.max_k
    return queries, Sequences(used, longest, size).starting_at(key_starts[:-1])


def _window(call: AttentionCall) -> tuple[int | None, int | None, bool]:
    """How far a query sees left and right, and whether the last query aligns with the last key."""
    if call.kernel == "flash":
        sides = (call.window_size_left, 0 if call.is_causal else call.window_size_right)
        left, right = (None if side is None or side < 0 else side for side in sides)
        return left, right, True
    left = call.window_size - 1 if call.window_size and call.window_size > 0 else None
    is_cache = call.kernel == "cudnn" and call.seqused_k is not None
    right = 0 if call.is_causal or call.custom_mask_type else None
    return left, right, is_cache or call.custom_mask_type == CAUSAL_BOTTOM_RIGHT


def _prepared(
    call: AttentionCall, key: Tensor | None
) -> tuple[Attention | BlockwiseAttention, _Rows, _Rows]:
    queries, keys = (
        _Rows(call, *pair) for pair in zip((call.query, call.key), _sequences(call), strict=True)
    )
    q, k, v = queries.padded(call.query), keys.padded(call.key), keys.padded(call.value)
    (left, right, is_bottom_right), bias, masks = _window(call), call.bias, []
    is_plain = all(each is None for each in (left, bias, call.alibi_slopes, key))
    if is_plain and not call.is_packed and should_use_blocks(q, k):
        shift = k.shape[2] - q.shape[2] if is_bottom_right else 0
        reach = None if right is None else right + shift
        return BlockwiseAttention(q, k, v, call.scale, None, reach), queries, keys
    if (left, right) != (None, None) or call.alibi_slopes is not None:
        place = arange(k.shape[2], k)
        ahead = place - arange(q.shape[2], q)[:, None]
        ahead = ahead - (keys.lengths() - queries.lengths()) if is_bottom_right else ahead
        masks += [] if right is None else [ahead > right]
        masks += [] if left is None else [ahead < -left]
        if call.alibi_slopes is not None:
            # Under a causal mask the kernel uses the key's position, which moves the log-sum-exp.
            nearness = place if (left, right) == (None, 0) else -ahead.abs()
            bias = call.alibi_slopes.to(q.dtype)[..., None, None] * nearness
    if queries.sequences and keys.sequences:
        exists = queries.sequences.exists[:, None, :, None] & keys.sequences.exists[:, None, None]
        masks.append(~exists)
    while len(masks) > 1:
        masks.append(masks.pop() | masks.pop())
    shape = (*q.shape[:3], k.shape[2])
    dropout = None if key is None else replayed_dropout.scaled_mask(key, shape, call.dropout_p, q)
    return Attention(q, k, v, call.scale, bias, next(iter(masks), None), dropout), queries, keys


def _call(*args: Any, **kwargs: Any) -> AttentionCall:
    call = AttentionCall.running(*args, **kwargs)
    if call.unknown:
        raise Declined(f"its argument {call.unknown[0]} is newer than this library")
    if call.return_debug_mask:
        raise Declined("the debug mask has the layout of the kernel's tiles")
    if call.bias is not None and call.is_packed:
        raise Declined("a bias on packed sequences has no defined layout")
    if not call.is_packed and (call.seqused_k is not None or call.block_table is not None):
        raise Declined("the kernel reads the lengths of the keys for packed sequences only")
    if guard_or_false(call.heads_first(call.key).shape[1] != call.heads_first(call.value).shape[1]):
        raise Declined("key and value have different numbers of heads")
    if call.dropout_p:
        stem = call.name.removesuffix("_forward").removesuffix("_backward")
        forward = stem if stem.startswith("_scaled") else f"{stem}_forward"
        partner = f"{stem}_backward" if call.grad_out is None else forward
        replayed_dropout.decline_if_kept(getattr(torch.ops.aten, partner).default)
    return call


def _longest(call: AttentionCall) -> tuple[Size | None, Size | None]:
    if call.is_packed:
        return call.max_q, call.key.shape[-3] if call.max_k is None else call.max_k
    return call.heads_first(call.query).shape[2], call.heads_first(call.key).shape[2]


def _forward(call: AttentionCall) -> tuple[Tensor, ...]:
    """The output, the log-sum-exp in the kernel's layout, and the two words of dropout's key."""
    key = call.query.new_zeros(2, dtype=torch.int64)
    if call.dropout_p:
        # A kernel's offset is a multiple of 4, so an odd offset marks the key as this entry's.
        key = 2 * replayed_dropout.random_integers(2, 24, call.query) + 1
    attention, queries, _ = _prepared(call, key if call.dropout_p else None)
    output, logsumexp = attention.forward(_LOGSUMEXP_OF_NO_KEYS[call.kernel])
    if call.kernel == "efficient":
        places = arange(call.logsumexp_shape[2], output).clamp(max=output.shape[2])
        if queries.sequences:
            logsumexp = torch.where(queries.sequences.exists[:, None], logsumexp, math.inf)
        logsumexp = pad(logsumexp, 2, 0, 1, math.inf).index_select(2, places)
    elif queries.sequences:
        logsumexp = queries.sequences.packed(logsumexp.mT).t()
    elif call.kernel == "cudnn":
        logsumexp = logsumexp[..., None]
    is_one_tensor = call.kernel == "flash" and not (torch.version.hip and torch.cuda.is_available())
    return queries.restored(output), logsumexp, key if is_one_tensor else key[0], key[1]


@decomposition("aten._scaled_dot_product_flash_attention.default", dtypes=FLOATS)
def flash_attention(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """softmax(scale Q K^T) V. A causal mask puts the last query at the last key."""
    output, logsumexp, *key = _forward(call := _call(*args, **kwargs))
    return output, logsumexp, None, None, *_longest(call), *key, output.new_empty(0)


@decomposition("aten._flash_attention_forward.default", dtypes=FLOATS)
def flash_attention_forward(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """Also on packed or paged sequences, within a window, and with ALiBi's slopes."""
    results = _forward(_call(*args, **kwargs))
    return *results, results[0].new_empty(0)


@decomposition("aten._scaled_dot_product_efficient_attention", dtypes=FLOATS)
def efficient_attention(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """softmax(scale Q K^T + bias) V. The log-sum-exp is padded with inf to a multiple of 32."""
    return _forward(_call(*args, **kwargs))


@decomposition("aten._efficient_attention_forward", dtypes=FLOATS)
def efficient_attention_forward(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """Also on packed sequences, within a window, and with a causal mask from either end."""
    return *_forward(call := _call(*args, **kwargs)), *_longest(call)


@decomposition("aten._scaled_dot_product_cudnn_attention", dtypes=FLOATS)
@decomposition("aten._cudnn_attention_forward", dtypes=FLOATS)
def cudnn_attention(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """softmax(scale Q K^T + bias) V. A causal mask puts the first query at the first key."""
    output, logsumexp, *key = _forward(call := _call(*args, **kwargs))
    return output, logsumexp, call.cum_seq_q, call.cum_seq_k, *_longest(call), *key, None


def _key_of(call: AttentionCall) -> Tensor | None:
    if not call.dropout_p:
        return None
    seed, offset = (t.to(call.query.device).long() for t in (call.philox_seed, call.philox_offset))
    key = seed if seed.ndim else torch.stack([seed, offset])
    raise_if_any(key[1] % 2 == 0, "the forward pass ran on its kernel, whose dropout is another")
    return key


def _backward(call: AttentionCall) -> tuple[Tensor, ...]:
    attention, queries, keys = _prepared(call, _key_of(call))
    logsumexp = call.logsumexp
    if call.kernel == "efficient":
        logsumexp = logsumexp.index_select(2, arange(attention.query.shape[2], logsumexp))
    elif queries.sequences:
        logsumexp = queries.sequences.padded(logsumexp.t()).mT
    elif logsumexp.ndim == 4:
        logsumexp = logsumexp.squeeze(3)
    if call.kernel == "cudnn":
        logsumexp = torch.where(logsumexp == -math.inf, 0, logsumexp)
    grads = attention.backward(queries.padded(call.grad_out), queries.padded(call.out), logsumexp)
    return queries.restored(grads[0]), keys.restored(grads[1]), keys.restored(grads[2]), *grads[3:]


@decomposition("aten._scaled_dot_product_flash_attention_backward", dtypes=FLOATS)
@decomposition("aten._scaled_dot_product_cudnn_attention_backward", dtypes=FLOATS)
@decomposition("aten._flash_attention_backward", "aten._cudnn_attention_backward", dtypes=FLOATS)
def attention_backward(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """With P = exp(S - logsumexp): dV = P^T dO, and dS = P (dO V^T - rowsum(dO O))."""
    return _backward(_call(*args, **kwargs))[:3]


@decomposition("aten._scaled_dot_product_efficient_attention_backward", dtypes=FLOATS)
@decomposition("aten._efficient_attention_backward", dtypes=FLOATS)
def efficient_attention_backward(*args: Any, **kwargs: Any) -> tuple[Tensor | None, ...]:
    """As `attention_backward`; the gradient of the bias is dS."""
    grads = _backward(call := _call(*args, **kwargs))
    if call.bias is None or not (call.bias_requires_grad and call.grad_input_mask[3]):
        return *grads[:3], None
    return *grads[:3], grads[3].sum_to_size(call.bias.shape)
