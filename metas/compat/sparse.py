"""Fake sparse tensors, which have a shape and a layout, but no entries."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses import fake_impls
from torch._subclasses.fake_tensor import in_kernel_invocation_manager

from metas.compat.patching import Undo
from metas.compat.tracing import active_fake_mode


def add_fake_rule(op: OpOverload, function: Callable[..., Any], when: Callable[..., Any]) -> Undo:
    """Fake tensors ask `function` before the op's meta, for the calls that pass `when`."""

    def run(mode: Any, _op: OpOverload, *args: Any, **kwargs: Any) -> Any:
        if not when(*args, **kwargs):
            return NotImplemented
        with mode:
            return function(*args, **kwargs)

    rule = (lambda func: func is op, run)
    fake_impls.op_implementations_checks.insert(0, rule)
    return functools.partial(fake_impls.op_implementations_checks.remove, rule)


def fake_sparse(
    like: Tensor, shape: Sequence[int], layout: torch.layout, sparse_dims: int
) -> Tensor:
    """A fake sparse tensor with the dtype and the device of `like`."""
    mode, dtype, device = active_fake_mode(), like.dtype, like.device
    assert mode is not None
    with in_kernel_invocation_manager(mode):
        indices = functools.partial(torch.empty, dtype=torch.int64, device="meta")
        values = torch.empty((0, *shape[sparse_dims:]), dtype=dtype, device="meta")
        options = {"dtype": dtype, "layout": layout, "device": torch.device("meta")}
        if layout == torch.sparse_coo:
            dims = (sparse_dims, len(shape) - sparse_dims)
            make = torch.ops.aten._sparse_coo_tensor_with_dims_and_tensors
            result = make(*dims, shape, indices(sparse_dims, 0), values, **options)
        else:
            offsets = indices(shape[layout == torch.sparse_csc] + 1)
            make = torch.ops.aten._sparse_compressed_tensor_unsafe
            result = make(offsets, indices(0), values, shape, **options)
    return mode.fake_tensor_converter.from_meta_and_device(mode, result, device)
