"""The training steps that the policy is fitted on. Each takes a number of rows and their width."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import decomps.fbgemm  # noqa: F401

fbgemm = torch.ops.fbgemm
LONGEST = 96


class Workload(NamedTuple):
    """`loss(*inputs)` is a number; the inputs that require a gradient get one."""

    loss: Callable[..., Tensor]
    inputs: list[Tensor]


def leaf(*shape: int) -> Tensor:
    return torch.randn(shape, requires_grad=True)


def ragged(rows: int, longest: int = LONGEST) -> tuple[Tensor, Tensor, int]:
    """Lengths that add up to about `rows`, mostly short; their offsets; and their sum."""
    lengths = (torch.rand(max(3, 3 * rows // longest)).square() * (longest + 1)).long()
    lengths[:3] = torch.tensor([longest, 0, 2])
    return lengths, F.pad(lengths.cumsum(0), (1, 0)), int(lengths.sum())


def _energy(op: Callable[..., Any], *inputs: Tensor) -> Workload:
    return Workload(lambda *tensors: op(*tensors).square().mean(), list(inputs))


def jagged_padding(rows: int, width: int) -> Workload:
    def op(x: Tensor, offsets: Tensor, gain: Tensor) -> Tensor:
        padded = fbgemm.jagged_to_padded_dense(x, [offsets], [LONGEST]) * gain
        # With the same tensor of offsets, the backend would call neither op.
        return fbgemm.dense_to_jagged(padded, [offsets.clone()], x.shape[0])[0]

    lengths, offsets, total = ragged(rows)
    return _energy(op, leaf(total, width), offsets, leaf(len(lengths), LONGEST, 1))


def jagged_pointwise(rows: int, width: int) -> Workload:
    def op(x: Tensor, offsets: Tensor, y: Tensor) -> Tensor:
        product = fbgemm.jagged_dense_elementwise_mul(x, [offsets], y)[0]
        return fbgemm.jagged_dense_elementwise_add_jagged_output(product, [offsets], y)[0]

    lengths, offsets, total = ragged(rows)
    return _energy(op, leaf(total, width), offsets, leaf(len(lengths), LONGEST, width))


def jagged_select(rows: int, width: int) -> Workload:
    def op(x: Tensor, lengths: Tensor, indices: Tensor, selected: Tensor) -> Tensor:
        return fbgemm.jagged_index_select(x, lengths, indices, selected.shape[0])[0]

    lengths, _, total = ragged(rows)
    indices = torch.randint(len(lengths), lengths.shape)
    indices[0] = 0
    return _energy(
        op, leaf(total, width), lengths, indices, torch.empty(int(lengths[indices].sum()))
    )


def jagged_softmax(rows: int, width: int) -> Workload:
    _, offsets, total = ragged(rows)
    return _energy(
        lambda x, at: fbgemm.jagged_softmax(x, at, LONGEST)[0], leaf(total, width), offsets
    )


def jagged_products(rows: int, width: int) -> Workload:
    def op(x: Tensor, offsets: Tensor, y: Tensor) -> Tensor:
        scores = fbgemm.jagged_dense_bmm(x, offsets, y, LONGEST)[0]
        return fbgemm.jagged_jagged_bmm(scores, x, offsets, LONGEST)

    lengths, offsets, total = ragged(rows)
    return _energy(op, leaf(total, width), offsets, leaf(len(lengths), width, width // 2 + 1))


def jagged_weighted_sum(rows: int, width: int) -> Workload:
    lengths, offsets, total = ragged(rows)
    op = fbgemm.batched_dense_vec_jagged_2d_mul
    return _energy(op, leaf(len(lengths), LONGEST), leaf(total, width), offsets)


def bag(rows: int, width: int) -> Workload:
    _, offsets, total = ragged(rows, 48)
    weights = max(rows // 2, 4)
    indices = torch.randint(weights, (total,))
    return _energy(F.embedding_bag, indices, leaf(weights, width), offsets[:-1])


def bag_weights(rows: int, width: int) -> Workload:
    """Only the weights of the samples get a gradient: that of the table would drown its time."""

    def op(indices: Tensor, table: Tensor, offsets: Tensor, shares: Tensor) -> Tensor:
        return F.embedding_bag(indices, table, offsets, mode="sum", per_sample_weights=shares)

    indices, table, offsets = bag(rows, width).inputs
    return _energy(op, indices, table.detach(), offsets, leaf(len(indices)))


def embedding(rows: int, width: int, by_frequency: bool = False) -> Workload:
    def op(indices: Tensor, weight: Tensor) -> Tensor:
        return F.embedding(indices, weight, scale_grad_by_freq=by_frequency)

    weights = max(rows // 2, 4)
    return _energy(op, torch.randint(weights, (rows,)), leaf(weights, width))


def gather(rows: int, width: int) -> Workload:
    """Along the second dimension, so that the backward is a scatter at any width."""
    nodes = max(rows // 8, 4)
    return _energy(lambda x, at: x[:, at], leaf(1, nodes, width), torch.randint(nodes, (rows,)))


def segments(rows: int, width: int, reduce: str = "mean") -> Workload:
    def op(x: Tensor, lengths: Tensor) -> Tensor:
        return torch.segment_reduce(x, reduce, lengths=lengths, initial=0)

    lengths, _, total = ragged(rows, 48)
    return _energy(op, leaf(total, width), lengths)


def pdist(rows: int, width: int) -> Workload:
    return _energy(F.pdist, leaf(max(3, round(4 * rows**0.5)), width))


def cdist(rows: int, width: int) -> Workload:
    def op(x1: Tensor, x2: Tensor) -> Tensor:
        return torch.cdist(x1, x2, compute_mode="donot_use_mm_for_euclid_dist")

    points = max(3, round(2 * rows**0.5))
    return _energy(op, leaf(points, width), leaf(points + 3, width))


def warp(rows: int, width: int, axes: int = 2, mode: str = "bilinear") -> Workload:
    def op(image: Tensor, grid: Tensor) -> Tensor:
        return F.grid_sample(image, grid, mode, align_corners=False)

    extent = [max(2, round((rows / 4) ** (1 / axes)))] * axes
    grid = (2.1 * torch.rand(4, *extent, axes) - 1.05).requires_grad_()
    return _energy(op, leaf(4, width, *extent), grid)


def cross_entropy(rows: int, width: int) -> Workload:
    return Workload(F.cross_entropy, [leaf(rows, width), torch.randint(width, (rows,))])


def ctc(rows: int, width: int) -> Workload:
    def loss(logits: Tensor, *rest: Tensor) -> Tensor:
        return F.ctc_loss(logits.log_softmax(-1), *rest)  # type: ignore[arg-type]

    frames, labels, batch = 120, 30, max(2, rows // 400)
    heard, spelled = (torch.randint(n // 2, n + 1, (batch,)) for n in (frames, labels))
    targets = torch.randint(1, width, (batch, labels))
    return Workload(loss, [leaf(frames, batch, width), targets, heard, spelled])
