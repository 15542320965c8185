"""Between torch's tensors and the NumPy arrays that a runtime takes and gives."""

import hashlib
import importlib
from typing import Any

import torch
from torch import Tensor

from decomps.core.tensors import as_pairs
from decomps.core.traits import dtype_name

Array = Any
"""A NumPy array. Lowering must work without NumPy, so this module does not import it."""
_BITS = {1: torch.uint8, 2: torch.int16}


def cast_like(tensor: Tensor, declared: Tensor) -> Tensor:
    """In the form that a lowered program declares: perhaps as pairs, or in another dtype."""
    return (tensor if declared.is_complex() else as_pairs(tensor)).to(declared.dtype)


def _is_foreign_to_numpy(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point and dtype.itemsize < 4 and dtype != torch.float16


def to_array(tensor: Tensor) -> Array:
    """Contiguous, with complex numbers as pairs. It shares the tensor's memory where it can."""
    real = as_pairs(tensor.detach()).contiguous()
    if not _is_foreign_to_numpy(real.dtype):
        return real.numpy(force=True)
    dtype = getattr(importlib.import_module("ml_dtypes"), dtype_name(real.dtype))
    return real.view(_BITS[real.itemsize]).numpy(force=True).view(dtype)


def to_tensor(array: Array) -> Tensor:
    """A tensor that shares the array's memory. A NumPy scalar becomes a 0-D tensor."""
    dtype = getattr(torch, array.dtype.name)
    # By name, since NumPy has two types for uint64, and torch knows only one.
    plain = dtype_name(_BITS[dtype.itemsize] if _is_foreign_to_numpy(dtype) else dtype)
    return torch.from_numpy(array[...].view(plain)).view(dtype)


def digest_of(tensor: Tensor) -> str:
    """The same for tensors of the same dtype, shape and bytes."""
    if hasattr(tensor, "__tensor_flatten__"):  # it wraps others, as torchao's quantised weights do
        parts = [digest_of(getattr(tensor, name)) for name in tensor.__tensor_flatten__()[0]]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()
    data = as_pairs(tensor.detach().to_dense().cpu()).flatten().contiguous()
    digest = hashlib.sha256(f"{tensor.dtype}{list(tensor.shape)}".encode())
    digest.update(data.as_strided(data.shape, [1]).view(torch.uint8).numpy().data)
    return digest.hexdigest()
