"""Giving a result the dtype and the strides that eager gives it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import is_contiguous_or_false
from torch.multiprocessing.reductions import StorageWeakRef

from metas.outputs import memory_order


def match_layout(result: Any, expected: Any, inputs: Sequence[Tensor]) -> Any:
    """`result` laid out like `expected`, sharing memory with no input and no other output."""
    taken = {StorageWeakRef(t.untyped_storage()) for t in inputs}

    def visit(got: Any, want: Any) -> Any:
        if isinstance(want, tuple | list):
            parts = [visit(g, w) for g, w in zip(got, want, strict=True)]
            return parts if isinstance(want, list) else tuple(parts)
        if not isinstance(want, Tensor) or got is None:
            return got
        if any(want is tensor for tensor in inputs):  # FBGEMM returns its input offsets
            return got
        got = _in_order(got.to(want.dtype), memory_order(want))
        offset = got.storage_offset()
        if StorageWeakRef(got.untyped_storage()) in taken or not isinstance(offset, int) or offset:
            got = got.clone()
        taken.add(StorageWeakRef(got.untyped_storage()))
        return got

    return visit(result, expected)


def _in_order(tensor: Tensor, order: list[int]) -> Tensor:
    if order == sorted(order):
        return tensor.contiguous()
    permuted = tensor.permute(order)
    if is_contiguous_or_false(permuted):
        return tensor
    dense = permuted.clone(memory_format=torch.contiguous_format)
    return dense.permute([order.index(dim) for dim in range(tensor.ndim)])
