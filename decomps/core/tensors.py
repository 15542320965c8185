"""Small helpers on tensors that several layers share."""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves


def tensors_in(tree: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def as_pairs(tensor: Tensor) -> Tensor:
    """A complex tensor as a real one with a last dimension of size 2; any other as it is."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def has_memory(tensor: Tensor) -> bool:
    is_plain = type(tensor) in (Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_plain and bool(tensor.data_ptr())


def identity_of(tensor: Tensor) -> Hashable:
    """The same for two tensors that are the same elements of the same memory."""
    if not has_memory(tensor):
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
