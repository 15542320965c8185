"""Attention on tensors of (batch, heads, length, width), forward and backward.

Query heads that share a key head are stacked along the queries, so keys are never repeated.
"""

import dataclasses
import math

import torch
from torch import Tensor

from decomps.blocks.extremes import safe_amax
from decomps.blocks.indexing import arange
from decomps.core.entry import backend_supports
from metas.checks import guard_or_false


def _grouped(per_query: Tensor, key: Tensor) -> Tensor:
    """(batch, heads, queries, n) as (batch * key heads, queries of a group, n); n may be absent."""
    batch, heads, queries, n = (*per_query.shape, 1)[:4]
    return per_query.reshape(batch * key.shape[1], heads // key.shape[1] * queries, n)


def _top_key(weights: Tensor) -> Tensor:
    """The key with the largest weight. Ties and NaN may go any way, so the fallback is cheap."""
    if backend_supports(torch.ops.aten.argmax.default, weights, -1, True):
        return weights.argmax(-1, keepdim=True)
    is_peak = weights == weights.amax(-1, keepdim=True)
    keys = arange(weights.shape[-1], weights).float()
    found = (is_peak.float() * keys).amax(-1, keepdim=True).long()
    return found.clamp(max=weights.shape[-1] - 1)  # float32 rounds beyond 2^24


def _apply_dropout(weights: Tensor, dropout: Tensor | None) -> Tensor:
    return weights if dropout is None else weights * dropout


@dataclasses.dataclass(frozen=True)
class Attention:
    query: Tensor
    key: Tensor
    value: Tensor
    scale: float | None = None
    bias: Tensor | None = None
    masked: Tensor | None = None
    """True where a query does not see a key."""
    dropout: Tensor | None = None
    """A factor for each weight: 0, or 1 / (1 - p)."""

    def _scaled(self, values: Tensor) -> Tensor:
        width = self.query.shape[3]
        if self.scale is not None:
            return values * self.scale
        if isinstance(width, int) and width > 0:
            return values * width**-0.5
        return values * self.query.new_full((), width).rsqrt()

    def _by_head(self, grouped: Tensor) -> Tensor:
        return grouped.view(*self.query.shape[:3], grouped.shape[2])

    def _matrices(self) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Q, K, V and the dropout in three dimensions, so no product needs views of its own."""
        square = (*self.query.shape[:3], self.key.shape[2])
        dropout = None if self.dropout is None else _grouped(self.dropout.expand(square), self.key)
        return (
            _grouped(self.query, self.key),
            self.key.flatten(0, 1),
            self.value.flatten(0, 1),
            dropout,
        )

    def _scores(self, query: Tensor, key: Tensor) -> Tensor:
        scores = self._scaled(torch.bmm(query, key.mT))
        if self.bias is None and self.masked is None:
            return scores
        scores = self._by_head(scores)
        scores = scores if self.bias is None else scores + self.bias
        scores = scores if self.masked is None else torch.where(self.masked, -math.inf, scores)
        return _grouped(scores, self.key)

    def forward(self, masked_logsumexp: float = 0) -> tuple[Tensor, Tensor]:
        """softmax(scale Q K^T + bias) V, and each row's log-sum-exp.

        A query that sees no key gets 0, and `masked_logsumexp` for its log-sum-exp.
        """
        rows = self.query.shape[:3]
        if guard_or_false(self.key.shape[2] == 0):
            output = self.query.new_zeros(*rows, self.value.shape[3])
            return output, self.query.new_full(rows, masked_logsumexp)
        query, key, value, dropout = self._matrices()
        scores = self._scores(query, key)
        peak = safe_amax(scores, -1)
        is_fully_masked = peak == -math.inf
        peak = torch.where(is_fully_masked, 0, peak)
        weights = (scores - peak).exp()
        total = torch.where(is_fully_masked, 1, weights.sum(-1, keepdim=True))
        output, logsumexp = (
            torch.bmm(_apply_dropout(weights, dropout), value) / total,
            total.log() + peak,
        )
        logsumexp = (
            torch.where(is_fully_masked, masked_logsumexp, logsumexp)
            if masked_logsumexp
            else logsumexp
        )
        return self._by_head(output), logsumexp.view(rows)

    def backward(self, grad: Tensor, out: Tensor, logsumexp: Tensor) -> tuple[Tensor, ...]:
        """The gradients of Q, K, V and the scores S.

        With P = exp(S - logsumexp): dV = P^T dO, and dS = P (dO V^T - rowsum(dO O)).
        """
        query, key, value, dropout = self._matrices()
        grad = _grouped(grad, self.key)
        weights = (self._scores(query, key) - _grouped(logsumexp, self.key)).exp()
        centred = _apply_dropout(torch.bmm(grad, value.mT), dropout)
        if not guard_or_false(key.shape[1] == 0):
            # Where one key has all the weight, dO V^T and dO O cancel, so centre both on that key.
            top = _top_key(weights)
            top_value = value.gather(1, top.expand(-1, -1, value.shape[2]))
            top_value = top_value if dropout is None else top_value * dropout.gather(-1, top)
            offset = grad * (top_value - _grouped(out, self.key))
            centred = centred - centred.gather(-1, top) + offset.sum(-1, keepdim=True)
        grad_scores = weights * centred
        scaled = self._scaled(grad_scores)
        return (
            self._by_head(torch.bmm(scaled, key)),
            torch.bmm(scaled.mT, query).view(self.key.shape),
            torch.bmm(_apply_dropout(weights, dropout).mT, grad).view(self.value.shape),
            self._by_head(grad_scores),
        )
