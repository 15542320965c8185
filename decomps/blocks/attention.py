"""Attention on tensors of (batch, heads, length, width), forward and backward.

Query heads that share a key head are stacked along the queries, so keys are never repeated.
"""

import dataclasses
import math

import torch
from torch import Tensor

from decomps.blocks.extremes import peak_along
from decomps.blocks.indexing import arange
from decomps.core.entry import stays
from metas.checks import guard_or_false


def _grouped(per_query: Tensor, key: Tensor) -> Tensor:
    """(batch, heads, queries, n) as (batch * key heads, queries of a group, n)."""
    batch, heads, queries, n = per_query.shape
    return per_query.reshape(batch * key.shape[1], heads // key.shape[1] * queries, n)


def _times(per_query: Tensor, per_key: Tensor) -> Tensor:
    product = torch.bmm(_grouped(per_query, per_key), per_key.flatten(0, 1))
    return product.view(*per_query.shape[:3], per_key.shape[3])


def _heaviest(weights: Tensor) -> Tensor:
    """Any of a tie will do, and any key at all beside a NaN, so a stand-in can be cheap."""
    if stays(torch.ops.aten.argmax.default, weights, -1, True):
        return weights.argmax(-1, keepdim=True)
    is_peak = weights == weights.amax(-1, keepdim=True)
    keys = arange(weights.shape[-1], weights).float()
    found = (is_peak.float() * keys).amax(-1, keepdim=True).long()
    return found.clamp(max=weights.shape[-1] - 1)  # float32 rounds beyond 2^24


@dataclasses.dataclass(frozen=True)
class Attention:
    query: Tensor
    key: Tensor
    value: Tensor
    scale: float | None = None
    bias: Tensor | None = None
    hidden: Tensor | None = None
    """True where a query does not see a key."""
    dropout: Tensor | None = None
    """A factor for each weight: 0, or 1 / (1 - p)."""

    def _scaled(self, values: Tensor) -> Tensor:
        if self.scale is not None:
            return values * self.scale
        return values * self.query.new_full((), self.query.shape[3]).rsqrt()

    def _scores(self) -> Tensor:
        scores = self._scaled(_times(self.query, self.key.mT))
        scores = scores if self.bias is None else scores + self.bias
        return scores if self.hidden is None else torch.where(self.hidden, -math.inf, scores)

    def _thinned(self, weights: Tensor) -> Tensor:
        return weights if self.dropout is None else weights * self.dropout

    def forward(self, if_blind: float = 0) -> tuple[Tensor, Tensor]:
        """softmax(scale Q K^T + bias) V, and each row's log-sum-exp.

        A query that sees no key gets 0, and `if_blind` for its log-sum-exp.
        """
        query, rows = self.query, self.query.shape[:3]
        if guard_or_false(self.key.shape[2] == 0):
            return query.new_zeros(*rows, self.value.shape[3]), query.new_full(rows, if_blind)
        scores = self._scores()
        peak = peak_along(scores, -1)
        is_blind = peak == -math.inf
        peak = torch.where(is_blind, 0, peak)
        weights = (scores - peak).exp()
        total = torch.where(is_blind, 1, weights.sum(-1, keepdim=True))
        output, logsumexp = _times(self._thinned(weights), self.value) / total, total.log() + peak
        logsumexp = torch.where(is_blind, if_blind, logsumexp) if if_blind else logsumexp
        return output, logsumexp.squeeze(-1)

    def backward(self, grad: Tensor, out: Tensor, logsumexp: Tensor) -> tuple[Tensor, ...]:
        """The gradients of Q, K, V and the scores S.

        With P = exp(S - logsumexp): dV = P^T dO, and dS = P (dO V^T - rowsum(dO O)).
        """
        query, key, value = self.query, self.key, self.value

        def per_key(weights: Tensor, rows: Tensor) -> Tensor:
            product = torch.bmm(_grouped(weights, key).mT, _grouped(rows, key))
            return product.view(*key.shape[:3], rows.shape[3])

        weights = (self._scores() - logsumexp[..., None]).exp()
        centred = self._thinned(_times(grad, value.mT))
        if not guard_or_false(key.shape[2] == 0):
            # Where one key has all the weight, dO V^T and dO O cancel. So measure both from it.
            top = _heaviest(weights)
            rows = _grouped(top, key).expand(-1, -1, value.shape[3])
            own = value.flatten(0, 1).gather(1, rows).view(out.shape)
            offset = (own if self.dropout is None else own * self.dropout.gather(-1, top)) - out
            centred = centred - centred.gather(-1, top) + (grad * offset).sum(-1, keepdim=True)
        grad_scores = weights * centred
        scaled = self._scaled(grad_scores)
        grad_query, grad_key = _times(scaled, key), per_key(scaled, query)
        return grad_query, grad_key, per_key(self._thinned(weights), grad), grad_scores
