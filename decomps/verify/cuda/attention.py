"""Flash, efficient and cuDNN attention, one sequence at a time."""

import math
from collections.abc import Iterator
from types import SimpleNamespace as Call
from typing import Any

import torch
from torch import Tensor

from decomps.verify.cuda import cpu_kernel, to_opmath


def _first(call: Call, *names: str) -> Any:
    return next((v for name in names if (v := getattr(call, name, None)) is not None), None)


class _Problem:
    """Within a sequence, tensors are (length, heads, width)."""

    def __init__(self, call: Call) -> None:
        self.call, is_public = call, call.name.startswith("_scaled")
        self.is_flash, self.is_cudnn = "flash" in call.name, "cudnn" in call.name
        self.starts = None if is_public else _first(call, "cum_seq_q", "cu_seqlens_q")
        self.has_heads_first = self.starts is None and (is_public or self.is_cudnn)
        self.bias = _first(call, "attn_bias", "bias")
        self.q, self.k, self.v = (
            self.rows(to_opmath(t)) for t in (call.query, call.key, call.value)
        )
        self.group = self.q.shape[-2] // self.k.shape[-2]

    def rows(self, tensor: Tensor) -> Tensor:
        if self.starts is not None:
            return tensor.flatten(0, -3)
        return tensor.transpose(1, 2) if self.has_heads_first else tensor

    def sequences(self) -> Iterator[tuple[int, Any, Any]]:
        """Each sequence's number, and the indices of its queries and keys."""
        if self.starts is None:
            yield from ((i, i, i) for i in range(len(self.q)))
            return
        call, starts = self.call, self.starts.tolist()
        ends, pages = _first(call, "cum_seq_k", "cu_seqlens_k"), _first(call, "block_table")
        used = _first(call, "seqused_k", "seqlen_k")
        for i, count in enumerate((ends.diff() if used is None else used).tolist()):
            keys = torch.arange(count)
            if pages is None:
                keys += ends[i]
            else:
                size = call.key.shape[1]
                keys = pages[i, keys // size] * size + keys % size
            yield i, torch.arange(starts[i], starts[i + 1]), keys

    @property
    def scale(self) -> float:
        width = self.q.shape[-1]
        return (width**-0.5 if width else math.inf) if self.call.scale is None else self.call.scale

    def per_query_head(self, keys: Tensor) -> Tensor:
        return keys.repeat_interleave(self.group, 1)

    def scores(self, i: int, q: Tensor, k: Tensor) -> Tensor:
        call, mask = self.call, _first(self.call, "custom_mask_type")
        scores = torch.einsum("qhd,khd->hqk", q, self.per_query_head(k)) * self.scale
        if self.bias is not None:
            scores = scores + self.bias.expand(len(self.q), *scores.shape)[i]
        has_cache = self.is_cudnn and _first(call, "seqused_k") is not None
        shift = len(k) - len(q) if self.is_flash or has_cache or mask == 2 else 0
        query, key = torch.arange(len(q))[:, None] + shift, torch.arange(len(k))
        left, right = _first(call, "window_size_left"), _first(call, "window_size_right")
        left = call.window_size - 1 if _first(call, "window_size") else left
        right = 0 if mask or _first(call, "is_causal") else right
        left, right = (math.inf if n is None or n < 0 else n for n in (left, right))
        if (slopes := _first(call, "alibi_slopes")) is not None:
            distance = -key if (left, right) == (math.inf, 0) else (query - key).abs()
            scores = scores - (slopes[i] if slopes.ndim == 2 else slopes)[:, None, None] * distance
        return scores.masked_fill((key > query + right) | (key < query - left), -math.inf)

    def dropout(self, seed: int, like: Tensor) -> Tensor | float:
        if not (p := self.call.dropout_p):
            return 1.0
        draws = torch.rand(like.shape, generator=torch.Generator().manual_seed(seed))
        return (draws >= p).to(like.dtype) * (1 / (1 - p) if p < 1 else 0)

    def new_like(self, tensor: Tensor, width: int) -> Tensor:
        """Flash and cuDNN follow the argument's layout. The efficient kernel has heads third."""
        shape = (*tensor.shape[:-1], width)
        if not (self.is_flash or self.is_cudnn):
            order = [0, 2, 1, 3] if self.has_heads_first else [0, 1, 2, 3]
        elif width == tensor.shape[-1]:
            return torch.zeros_like(tensor)
        else:
            order = sorted(range(tensor.ndim), key=tensor.stride, reverse=True)
        return torch.empty_permuted(shape, order, dtype=tensor.dtype).zero_()

    def new_logsumexp(self) -> Tensor:
        heads = self.q.shape[-2]
        if self.starts is None:
            batch, queries = self.q.shape[:2]
        elif self.is_flash or self.is_cudnn:
            return self.q.new_zeros(heads, len(self.q))
        else:
            batch, queries = len(self.starts) - 1, self.call.max_seqlen_q
        padded = queries if self.is_flash or self.is_cudnn else math.ceil(queries / 32) * 32
        return self.q.new_full((batch, heads, padded), math.inf)


@cpu_kernel("_scaled_dot_product_flash_attention.default", "_flash_attention_forward.default")
@cpu_kernel("_scaled_dot_product_efficient_attention", "_efficient_attention_forward")
@cpu_kernel("_scaled_dot_product_cudnn_attention", "_cudnn_attention_forward")
def forward(call: Call) -> tuple[Any, ...]:
    problem = _Problem(call)
    output, lse = problem.new_like(call.query, call.value.shape[-1]), problem.new_logsumexp()
    seed = int(torch.randint(1 << 30, ())) if call.dropout_p else 0
    masked_logsumexp = math.inf if problem.is_flash else -math.inf if problem.is_cudnn else 0.0
    for i, queries, keys in problem.sequences():
        scores = problem.scores(i, problem.q[queries], problem.k[keys])
        is_fully_masked = (scores == -math.inf).all(-1)
        weights = scores.softmax(-1).masked_fill(is_fully_masked[..., None], 0)
        weights = weights * problem.dropout(seed + i, weights)
        rows = torch.einsum("hqk,khd->qhd", weights, problem.per_query_head(problem.v[keys]))
        problem.rows(output)[queries] = rows.to(output.dtype)
        place = (slice(None), queries) if lse.ndim == 2 else (i, slice(None), slice(len(rows)))
        lse[place] = scores.logsumexp(-1).masked_fill(is_fully_masked, masked_logsumexp)
    return _results(problem, output, lse.float(), seed)


def _results(problem: _Problem, output: Tensor, lse: Tensor, seed: int) -> tuple[Any, ...]:
    call, is_public = problem.call, problem.call.name.startswith("_scaled")
    if problem.starts is None:
        longest = problem.q.shape[1], problem.k.shape[1]
    else:
        longest = _first(call, "max_q", "max_seqlen_q"), _first(call, "max_k", "max_seqlen_k")
        longest = longest[0], len(problem.k) if longest[1] is None else longest[1]
    if problem.is_flash:
        state = torch.tensor([seed, 0], dtype=torch.uint64), torch.zeros((), dtype=torch.uint64)
        return (
            output,
            lse,
            *((None, None, *longest) if is_public else ()),
            *state,
            output.new_empty(0),
        )
    seeds = torch.tensor(seed), torch.tensor(0)
    if problem.is_cudnn:
        lse, starts = lse if lse.ndim == 2 else lse[..., None], _first(call, "cum_seq_k")
        return output, lse, problem.starts, starts, *longest, *seeds, None
    lse = lse if call.compute_log_sumexp else lse.new_empty(*lse.shape[:2], 0)
    return output, lse, *seeds, *(() if is_public else longest)


@cpu_kernel("_scaled_dot_product_flash_attention_backward", "_flash_attention_backward")
@cpu_kernel("_scaled_dot_product_efficient_attention_backward", "_efficient_attention_backward")
@cpu_kernel("_scaled_dot_product_cudnn_attention_backward", "_cudnn_attention_backward")
def backward(call: Call) -> tuple[Any, ...]:
    problem, lse = _Problem(call), call.logsumexp
    grad, out = (
        problem.rows(to_opmath(t)) for t in (_first(call, "grad_out", "grad_out_"), call.out)
    )
    grads = [problem.new_like(t, t.shape[-1]) for t in (call.query, call.key, call.value)]
    seed = _first(call, "rng_state", "philox_seed").flatten()[0].item() if call.dropout_p else 0
    grad_scores = []
    for i, queries, keys in problem.sequences():
        q, k, v = problem.q[queries], problem.k[keys], problem.v[keys]
        own = lse[:, queries] if lse.ndim == 2 else lse[i].flatten(1)[:, : len(q)]
        scores = problem.scores(i, q, k)
        weights = (scores - own[..., None]).exp().masked_fill(scores == -math.inf, 0)
        kept = problem.dropout(seed + i, weights)
        grad_weights = torch.einsum("qhd,khd->hqk", grad[queries], problem.per_query_head(v)) * kept
        grad_score = weights * (grad_weights - (grad[queries] * out[queries]).sum(-1).T[..., None])
        found = (
            torch.einsum("hqk,khd->qhd", grad_score, problem.per_query_head(k)) * problem.scale,
            torch.einsum("hqk,qhd->khd", grad_score, q) * problem.scale,
            torch.einsum("hqk,qhd->khd", weights * kept, grad[queries]),
        )
        groups, places = (1, problem.group, problem.group), (queries, keys, keys)
        for total, part, group, place in zip(grads, found, groups, places, strict=True):
            part = part.unflatten(1, (part.shape[1] // group, group)).sum(2)
            problem.rows(total)[place] += part.to(total.dtype)
        grad_scores.append(grad_score)
    if problem.is_flash or problem.is_cudnn:
        return tuple(grads)
    is_wanted = (
        call.grad_input_mask[3] if hasattr(call, "grad_input_mask") else call.bias_requires_grad
    )
    if (bias := problem.bias) is None or not is_wanted:
        return *grads, None
    padded = bias.new_zeros(*bias.shape[:-1], math.ceil(bias.shape[-1] / 16) * 16)
    summed = torch.stack(grad_scores).sum_to_size(bias.shape) if grad_scores else torch.zeros(())
    return *grads, padded[..., : bias.shape[-1]].copy_(summed)
