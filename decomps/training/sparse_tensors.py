"""Sparse tensors within a step. Fake ones have no entries, so autograd must see dense ops."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from decomps.blocks.sparse import COO, CSR, Sparse, from_sparse_tensor, has_sparse_layout, merged
from decomps.core.diagnostics import Declined
from decomps.passes.legalize.sparse_rules import CONSTRUCTORS, NEEDS_MERGED, apply_rule
from decomps.training.errors import TrainingError


def _size(x: Sparse, dim: int | None = None) -> Any:
    return torch.Size(x.shape) if dim is None else x.shape[dim]


_ATTRIBUTES: dict[str, Callable[..., Any]] = {
    "shape": _size,
    "size": _size,
    "ndim": lambda x: x.ndim,
    "dim": lambda x: x.ndim,
    "sparse_dim": lambda x: x.sparse_dims,
    "dense_dim": lambda x: x.ndim - x.sparse_dims,
    "dtype": lambda x: x.values.dtype,
    "device": lambda x: x.values.device,
    "requires_grad": lambda x: x.values.requires_grad,
    "is_floating_point": lambda x: x.values.is_floating_point(),
    "is_cuda": lambda x: x.values.is_cuda,
    "layout": lambda x: x.layout,
    "is_sparse": lambda x: x.layout == COO,
    "is_sparse_csr": lambda x: x.layout == CSR,
    "is_coalesced": lambda x: x.is_coalesced,
    "_nnz": lambda x: x.values.shape[0],
}


class _Pair(Tensor):
    """What the model holds in the place of a sparse tensor."""

    parts: Sparse

    @staticmethod
    def of(parts: Sparse) -> "_Pair":
        pair = Tensor._make_wrapper_subclass(_Pair, (), dtype=parts.values.dtype)
        pair.parts = parts
        return pair

    @classmethod
    def __torch_dispatch__(cls, func: Any, *_args: Any, **_kwargs: Any) -> Any:  # type: ignore[override]
        raise TrainingError(f"a sparse tensor reaches {func} outside the model's forward pass")


def is_sparse(value: Any) -> bool:
    return isinstance(value, _Pair) or (isinstance(value, Tensor) and has_sparse_layout(value))


def _name(function: Any) -> str:
    name = getattr(function, "_opname", None) or getattr(function, "__name__", "")
    return function.__self__.__name__ if name == "__get__" else name


def involves_sparse(function: Any, args: Any, kwargs: Any) -> bool:
    return _name(function) in CONSTRUCTORS or any(map(is_sparse, tree_leaves((args, kwargs))))


def _parts(tensor: Tensor) -> Sparse | Tensor:
    if isinstance(tensor, _Pair):
        return tensor.parts
    if not is_sparse(tensor):
        return tensor
    if tensor.requires_grad or hasattr(tensor, "fake_mode"):
        raise Declined("a parameter or an input is sparse: build it of indices and values")
    with _disable_current_modes():
        return from_sparse_tensor(tensor)


def call_on_pairs(function: Any, args: Any, kwargs: Any) -> Any:
    """`function`, with pairs of dense tensors for sparse ones. A sparse buffer is a constant."""
    name = _name(function)
    try:
        if (
            name in (*NEEDS_MERGED, "_nnz")
            and isinstance(x := args[0], _Pair)
            and x.parts.is_coalesced
        ):
            x.parts = merged(x.parts)
        args, kwargs = tree_map_only(Tensor, _parts, (args, kwargs))
        result = (
            _ATTRIBUTES[name](*args, **kwargs)
            if name in _ATTRIBUTES
            else apply_rule(name, args, kwargs)
        )
    except Declined as reason:
        raise TrainingError(f"a sparse tensor cannot be traced: {reason}") from None
    return _Pair.of(result) if isinstance(result, Sparse) else result
