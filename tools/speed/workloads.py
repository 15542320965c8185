"""Training steps of small models, without the optimizer. The policy was fitted on none of them.

Each takes a scale, which multiplies its work.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from decomps.inductor.tuning.workloads import LONGEST, Workload, fbgemm, leaf, ragged

_FEATURES, _DENSE, _ITEMS, _HEADS, _LAYERS = 8, 13, 20_000, 2, 2


def _weight(outputs: int, inputs: int) -> Tensor:
    return (torch.randn(outputs, inputs) / inputs**0.5).requires_grad_()


def dlrm(scale: int) -> Workload:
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

    batch, width, sparse = 1024 * scale, 64, []
    for _ in range(_FEATURES):
        lengths = torch.randint(33, (batch,))
        ids = torch.randint(_ITEMS, (int(lengths.sum()),))
        sparse += [ids, _weight(_ITEMS, width), lengths.cumsum(0) - lengths]
    joined = width + _FEATURES * (_FEATURES + 1) // 2
    layers = [_weight(128, _DENSE), _weight(width, 128), _weight(128, joined), _weight(1, 128)]
    return Workload(loss, [torch.randn(batch, _DENSE), torch.rand(batch).round(), *sparse, *layers])


def _transduce(x: Tensor, offsets: Tensor, inward: Tensor, outward: Tensor) -> Tensor:
    def padded(values: Tensor) -> Tensor:
        dense = fbgemm.jagged_to_padded_dense(values, [offsets], [LONGEST])
        return dense.unflatten(2, (_HEADS, -1)).transpose(1, 2)

    u, v, q, k = F.silu(F.linear(F.layer_norm(x, x.shape[1:]), inward)).chunk(4, 1)
    scores = (F.silu(padded(q) @ padded(k).mT) / LONGEST).tril()
    attended = (scores @ padded(v)).transpose(1, 2).flatten(2)
    attended = fbgemm.dense_to_jagged(attended, [offsets], x.shape[0])[0]
    return x + F.linear(F.layer_norm(attended, x.shape[1:]) * u, outward)


def hstu(scale: int) -> Workload:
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

    width, (_, offsets, total) = 64, ragged(2048 * scale)
    layers = [_weight(n * width, width) for _ in range(_LAYERS) for n in (4, 1)]
    ids = torch.randint(_ITEMS, (total,))
    return Workload(loss, [ids, offsets, leaf(_ITEMS, width), leaf(1, LONGEST, width), *layers])


def interest_pooling(scale: int) -> Workload:
    """Each user's history is pooled by attention, and scored against a candidate item."""

    def loss(
        ids: Tensor, offsets: Tensor, candidates: Tensor, items: Tensor, key: Tensor
    ) -> Tensor:
        history, wanted = F.embedding(ids, items), F.embedding(candidates, items)
        queries = F.linear(wanted, key).unflatten(1, (width, heads))
        scores = fbgemm.jagged_dense_bmm(history, offsets, queries, LONGEST)[0] / width
        shares = fbgemm.jagged_softmax(scores, offsets, LONGEST)[0]
        interests = fbgemm.jagged_jagged_bmm(shares, history, offsets, LONGEST)
        return F.softplus(-(interests.mean(1) * wanted).sum(1)).mean()

    width, heads, (lengths, offsets, total) = 48, 4, ragged(20_000 * scale)
    ids, candidates = torch.randint(8000, (total,)), torch.randint(8000, lengths.shape)
    return Workload(
        loss, [ids, offsets, candidates, leaf(8000, width), _weight(heads * width, width)]
    )


def gated_history(scale: int) -> Workload:
    """Jagged rows get a gate for each position, and are averaged over the padded length."""

    def loss(x: Tensor, offsets: Tensor, gates: Tensor, target: Tensor) -> Tensor:
        dense = gates.expand(offsets.shape[0] - 1, -1, -1)
        gated = fbgemm.jagged_dense_elementwise_add_jagged_output(x, [offsets], dense)[0].sigmoid()
        padded = fbgemm.jagged_to_padded_dense(x * gated, [offsets], [LONGEST])
        return F.mse_loss(padded.mean(1), target)

    width, (lengths, offsets, total) = 40, ragged(24_000 * scale)
    target = torch.randn(len(lengths), width)
    return Workload(loss, [leaf(total, width), offsets, leaf(1, LONGEST, width), target])


def graph_sage(scale: int) -> Workload:
    """The mean and then the maximum over each node's neighbours (Hamilton and others, 2017)."""

    def loss(
        x: Tensor, sources: Tensor, degrees: Tensor, labels: Tensor, *layers: Tensor
    ) -> Tensor:
        for reduce, layer in zip(("mean", "max"), layers, strict=True):
            own, sent = F.linear(x, layer).chunk(2, 1)
            pooled = torch.segment_reduce(sent[sources], reduce, lengths=degrees, initial=-1)
            x = (own + pooled).tanh()
        return F.cross_entropy(x, labels)

    nodes, width = 3000 * scale, 96
    degrees = torch.randint(1, 20, (nodes,))
    sources, labels = torch.randint(nodes, (int(degrees.sum()),)), torch.randint(width, (nodes,))
    layers = [_weight(2 * width, width) for _ in range(2)]
    return Workload(loss, [torch.randn(nodes, width), sources, degrees, labels, *layers])


def springs(scale: int) -> Workload:
    """Forces along the edges of a mesh, added up at its vertices: scatters of three floats."""

    def loss(positions: Tensor, first: Tensor, second: Tensor, stiffness: Tensor) -> Tensor:
        edges = positions[first] - positions[second]
        pulls = edges * (stiffness * (-edges.square().sum(1)).exp())[:, None]
        forces = torch.zeros_like(positions).index_add(0, first, pulls)
        return forces.index_add(0, second, -pulls).square().mean()

    vertices, edges = 10_000 * scale, 80_000 * scale
    return Workload(loss, [leaf(vertices, 3), *torch.randint(vertices, (2, edges)), leaf(edges)])


def fast_text(scale: int) -> Workload:
    """A linear classifier over the mean of a text's word vectors (Joulin and others, 2016)."""

    def loss(words: Tensor, starts: Tensor, labels: Tensor, table: Tensor, head: Tensor) -> Tensor:
        return F.cross_entropy(F.linear(F.embedding_bag(words, table, starts), head), labels)

    width, classes, (lengths, offsets, total) = 100, 20, ragged(40_000 * scale)
    words, labels = torch.randint(12_000, (total,)), torch.randint(classes, lengths.shape)
    return Workload(
        loss, [words, offsets[:-1], labels, leaf(12_000, width), _weight(classes, width)]
    )


def language_model(scale: int) -> Workload:
    """The next token from the last four, by a dense network. Products take most of its time."""

    def loss(
        tokens: Tensor, following: Tensor, table: Tensor, inner: Tensor, head: Tensor
    ) -> Tensor:
        hidden = F.gelu(F.linear(F.embedding(tokens, table).flatten(1), inner))
        return F.cross_entropy(F.linear(hidden, head), following)

    tokens, following = torch.randint(500, (2048 * scale, 4)), torch.randint(500, (2048 * scale,))
    return Workload(loss, [tokens, following, leaf(500, 48), _weight(256, 192), _weight(500, 256)])


def neighbour_embedding(scale: int) -> Workload:
    """t-SNE's divergence between given affinities and those of learned points."""

    def loss(points: Tensor, affinities: Tensor) -> Tensor:
        closeness = 1 / (1 + F.pdist(points).square())
        return closeness.sum().log() - (affinities * closeness.log()).sum()

    count = round(700 * scale**0.5)
    return Workload(loss, [leaf(count, 16), torch.rand(count * (count - 1) // 2).softmax(0)])


def tri_plane(scale: int) -> Workload:
    """A colour for each point in space, from its projections onto three planes of features."""

    def loss(planes: Tensor, points: Tensor, decoder: Tensor, colours: Tensor) -> Tensor:
        projections = torch.stack([points[:, :2], points[:, 1:], points[:, ::2]])[:, None]
        features = F.grid_sample(planes, projections, align_corners=True).sum(0)[:, 0]
        return F.mse_loss(F.linear(features.T, decoder).sigmoid(), colours)

    points, colours = 2 * torch.rand(30_000 * scale, 3) - 1, torch.rand(30_000 * scale, 3)
    return Workload(loss, [leaf(3, 8, 64, 64), points, _weight(3, 8), colours])


def registration(scale: int) -> Workload:
    """A learned displacement warps one volume onto another, with a penalty on its size."""

    def loss(moving: Tensor, fixed: Tensor, identity: Tensor, shift: Tensor) -> Tensor:
        warped = F.grid_sample(moving, identity + shift / 20, "bilinear", "border", True)
        return F.mse_loss(warped, fixed) + shift.square().mean()

    shape = [2 * scale, 2, 24, 40, 40]
    identity = F.affine_grid(torch.eye(3, 4).expand(shape[0], 3, 4), shape, align_corners=True)
    return Workload(loss, [leaf(*shape), torch.randn(shape), identity, leaf(*identity.shape)])


def handwriting(scale: int) -> Workload:
    """Characters are read from columns of features, with no alignment given."""

    def loss(columns: Tensor, inner: Tensor, head: Tensor, *transcripts: Tensor) -> Tensor:
        scores = F.linear(F.linear(columns, inner).tanh(), head).log_softmax(-1)
        return F.ctc_loss(scores, *transcripts)  # type: ignore[arg-type]

    batch, frames, letters, alphabet = 24 * scale, 160, 50, 80
    text = torch.randint(1, alphabet, (batch, letters))
    lengths = torch.randint(130, frames + 1, (batch,)), torch.randint(20, letters + 1, (batch,))
    layers = _weight(64, 32), _weight(alphabet, 64)
    return Workload(loss, [torch.randn(frames, batch, 32), *layers, text, *lengths])


WORKLOADS: dict[str, Callable[[int], Workload]] = {
    "DLRM": dlrm,
    "HSTU": hstu,
    "interest pooling": interest_pooling,
    "gated history": gated_history,
    "GraphSAGE": graph_sage,
    "springs": springs,
    "fastText": fast_text,
    "language model": language_model,
    "t-SNE": neighbour_embedding,
    "tri-plane": tri_plane,
    "registration": registration,
    "handwriting": handwriting,
}
