"""Regrouping the columns of keyed tensors, in ATen ops that carry the derivatives."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from metas import checks
from metas.checks import Size, raise_if_any, require
from metas.registry import composite

Names = Sequence[Sequence[str]]
Widths = Sequence[Sequence[int]]

_REASON = "its backward leaves the gradient of an omitted key uninitialised"


def _vector(numbers: Sequence[Size], like: Tensor, dtype: torch.dtype = torch.int64) -> Tensor:
    parts = [like.new_full((1,), number, dtype=dtype) for number in numbers]
    return torch.cat(parts) if parts else like.new_empty(0, dtype=dtype)


def _check_pooled(pooled_embs: Sequence[Tensor]) -> None:
    require(len(pooled_embs) > 0, "pooled_embs must not be empty")
    for each in pooled_embs:
        checks.rank("pooled_embs", each, 2)
        checks.shape("pooled_embs", each, (pooled_embs[0].shape[0], each.shape[1]))
        checks.same_dtype(**{"the first of pooled_embs": pooled_embs[0], "pooled_embs": each})


def _blocks(keys: Names, lengths: Widths, groups: Names) -> list[list[tuple[int, int, int]]]:
    """For each key of each group: the tensor that has it, its first column, and its width."""
    require([*map(len, keys)] == [*map(len, lengths)], "lengths must have a width for each key")
    found: dict[str, tuple[int, int, int]] = {}
    for tensor, (names, widths) in enumerate(zip(keys, lengths, strict=True)):
        for name, width, end in zip(names, widths, itertools.accumulate(widths), strict=True):
            found.setdefault(name, (tensor, end - width, width))
    for name in itertools.chain(*groups):
        require(name in found, "groups has the unknown key {!r}", name, error=IndexError)
    return [[found[name] for name in group] for group in groups]


@composite("fbgemm.regroup_keyed_tensor", replaces=_REASON)
def regroup_keyed_tensor(
    pooled_embs: Sequence[Tensor], keys: Names, lengths: Widths, groups: Names
) -> list[Tensor]:
    _check_pooled(pooled_embs)
    require(len(keys) == len(pooled_embs), "keys must have a list for each of pooled_embs")
    return [
        torch.cat([pooled_embs[i].narrow(1, *run) for i, *run in group or [(0, 0, 0)]], 1)
        for group in _blocks(keys, lengths, groups)
    ]


@composite("fbgemm.kt_regroup_arguments", replaces="its meta gives floats for integers")
def kt_regroup_arguments(
    embs: Tensor, keys: Names, lengths: Widths, groups: Names
) -> tuple[Tensor, Tensor, Tensor, list[int]]:
    """The last column chains the uses of a key; all but the first are negated."""
    blocks, names = _blocks(keys, lengths, groups), list(itertools.chain(*groups))
    rows: list[int] = []
    for target, group in enumerate(blocks):
        place = 0
        for source, start, width in group:
            i = len(rows) // 6
            later = names.index(names[i], i + 1) if names[i] in names[i + 1 :] else 0
            link = later if names.index(names[i]) == i else -(later or len(names))
            rows += [source, target, start, place, width, link]
            place += width
    widths = [sum(width for *_, width in group) for group in blocks]
    permutes, *shapes = (
        _vector(v, embs, torch.int32) for v in (rows, [*map(sum, lengths)], widths)
    )
    return permutes.view(len(names), 6), shapes[0], shapes[1], widths


def _starts(widths: Sequence[Size], which: Tensor, offset: Tensor, length: Tensor) -> Tensor:
    """Where each block begins, with the tensors of these `widths` side by side."""
    raise_if_any((which < 0) | (which >= len(widths)), "permutes names a tensor out of range")
    ends = _vector([0, *itertools.accumulate(widths)], which)
    starts = ends.index_select(0, which) + offset
    is_outside = (offset < 0) | (length < 0) | (starts + length > ends.index_select(0, which + 1))
    raise_if_any(is_outside, "permutes names columns out of range")
    return starts


@composite(
    "fbgemm.permute_multi_embedding", "fbgemm.permute_multi_embedding_function", replaces=_REASON
)
def permute_multi_embedding(
    pooled_embs: Sequence[Tensor],
    permutes: Tensor,
    in_shapes: Tensor,
    out_shapes: Tensor,
    out_lengths: Sequence[Size],
    reverse: bool = False,
) -> list[Tensor]:
    """With `reverse`, each block is added back to where it came from."""
    _check_pooled(pooled_embs)
    checks.same_device(permutes=permutes, in_shapes=in_shapes, out_shapes=out_shapes)
    checks.dtype("permutes", permutes, (torch.int32,))
    checks.rank("permutes", permutes, 2)
    checks.shape("permutes", permutes, (permutes.shape[0], 6))
    source, target, source_offset, target_offset, length = (permutes[:, i].long() for i in range(5))
    given = [each.shape[1] for each in pooled_embs]
    before, after = (out_lengths, given) if reverse else (given, out_lengths)
    sources = _starts(before, source, source_offset, length)
    targets, total = _starts(after, target, target_offset, length), sum(after)

    def spread(per_block: Tensor) -> Tensor:
        steps = per_block.new_zeros(total + 1).scatter_add(0, targets, per_block)
        return steps.scatter_add(0, targets + length, -per_block).narrow(0, 0, total).cumsum(0)

    raise_if_any(spread(torch.ones_like(length)) != 1, "permutes must fill each column once")
    columns = spread(sources - targets) + torch.arange(total, device=permutes.device)
    whole = torch.cat(list(pooled_embs), 1)
    if reverse:
        sums = whole.new_zeros((whole.shape[0], sum(before))).index_add(1, columns, whole)
        layout = torch.contiguous_format
        return [part.clone(memory_format=layout) for part in sums.split_with_sizes(before, 1)]
    return [whole.index_select(1, part) for part in columns.split_with_sizes(out_lengths)]
