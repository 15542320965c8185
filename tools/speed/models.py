"""Training steps of whole recommenders, without the optimizer."""

import torch
import torch.nn.functional as F
from torch import Tensor

from decomps.inductor.tuning.steps import LONGEST, Step, fbgemm, leaf, ragged

_FEATURES, _DENSE, _ITEMS, _HEADS, _LAYERS = 8, 13, 20_000, 2, 2


def _weight(outputs: int, inputs: int) -> Tensor:
    return (torch.randn(outputs, inputs) / inputs**0.5).requires_grad_()


def dlrm(rows: int, width: int) -> Step:
    """Bags of ids and a dense network meet in pairwise products (Naumov and others, 2019)."""

    def loss(dense: Tensor, clicks: Tensor, *rest: Tensor) -> Tensor:
        *sparse, bottom1, bottom2, top1, top2 = rest
        x = F.linear(F.linear(dense, bottom1).relu(), bottom2).relu()
        tables = zip(sparse[::3], sparse[1::3], sparse[2::3], strict=True)
        bags = [F.embedding_bag(ids, table, at, mode="sum") for ids, table, at in tables]
        features = torch.stack([x, *bags], 1)
        first, second = torch.triu_indices(_FEATURES + 1, _FEATURES + 1, 1, device=x.device)
        pairs = (features @ features.mT)[:, first, second]
        logits = F.linear(F.linear(torch.cat([x, pairs], 1), top1).relu(), top2)
        return F.binary_cross_entropy_with_logits(logits[:, 0], clicks)

    batch, sparse = max(2, rows // 16), []
    for _ in range(_FEATURES):
        lengths = torch.randint(33, (batch,))
        ids = torch.randint(_ITEMS, (int(lengths.sum()),))
        sparse += [ids, _weight(_ITEMS, width), lengths.cumsum(0) - lengths]
    joined = width + _FEATURES * (_FEATURES + 1) // 2
    layers = [_weight(128, _DENSE), _weight(width, 128), _weight(128, joined), _weight(1, 128)]
    return Step(loss, [torch.randn(batch, _DENSE), torch.rand(batch).round(), *sparse, *layers])


def _transduce(x: Tensor, offsets: Tensor, inward: Tensor, outward: Tensor) -> Tensor:
    def padded(values: Tensor) -> Tensor:
        dense = fbgemm.jagged_to_padded_dense(values, [offsets], [LONGEST])
        return dense.unflatten(2, (_HEADS, -1)).transpose(1, 2)

    u, v, q, k = F.silu(F.linear(F.layer_norm(x, x.shape[1:]), inward)).chunk(4, 1)
    scores = (F.silu(padded(q) @ padded(k).mT) / LONGEST).tril()
    attended = (scores @ padded(v)).transpose(1, 2).flatten(2)
    attended = fbgemm.dense_to_jagged(attended, [offsets], x.shape[0])[0]
    return x + F.linear(F.layer_norm(attended, x.shape[1:]) * u, outward)


def hstu(rows: int, width: int) -> Step:
    """Gated pointwise attention over jagged histories (Zhai and others, 2024)."""

    def loss(
        ids: Tensor, offsets: Tensor, items: Tensor, places: Tensor, *layers: Tensor
    ) -> Tensor:
        dense = places.expand(offsets.shape[0] - 1, -1, -1)
        x = F.embedding(ids, items)
        x = fbgemm.jagged_dense_elementwise_add_jagged_output(x, [offsets], dense)[0]
        for i in range(0, len(layers), 2):
            x = _transduce(x, offsets, *layers[i : i + 2])
        return F.softplus(-(x * F.embedding(ids.roll(-1), items)).mean(1)).mean()

    _, offsets, total = ragged(rows // 8)
    layers = [_weight(n * width, width) for _ in range(_LAYERS) for n in (4, 1)]
    ids = torch.randint(_ITEMS, (total,))
    return Step(loss, [ids, offsets, leaf(_ITEMS, width), leaf(1, LONGEST, width), *layers])
