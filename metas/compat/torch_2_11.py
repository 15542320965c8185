"""The metas that torch 2.11 lacks or has wrong. `metas` imports this module on that release only.

Unlike the rest of this package it builds on the registry, as a family of ops does.
"""

from typing import Any

import torch
from torch import Tensor

from metas.ops.aten.unique import Triple, unique_elements
from metas.outputs import Meta
from metas.registry import meta


@meta("aten._unique2", replaces="gives the indices the dtype of the input")
def unique2(
    self: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Triple:
    return unique_elements(self, return_inverse, return_counts)


@meta("aten._unique")
def unique1(
    self: Tensor, sorted: bool = True, return_inverse: bool = False
) -> tuple[Tensor, Tensor]:
    return unique_elements(self, return_inverse, False)[:2]


@meta("aten.bincount", wraps=True, replaces="gives the counts the dtype of the input")
def bincount(
    torch_meta: Meta, self: Tensor, weights: Tensor | None = None, *options: Any
) -> Tensor:
    counts = torch_meta(self, weights, *options)
    if weights is None:
        return counts.long()
    return counts.float() if weights.dtype == torch.float32 else counts.double()


@meta("aten._convolution.default")
def convolution_with_hints(*args: Any) -> Tensor:
    return torch.ops.aten.convolution(*args[:-4])


@meta("aten.view_copy.default", replaces="refuses strides that allow no view")
def view_copy(self: Tensor, size: list[int]) -> Tensor:
    return self.new_empty(self.shape).view(size)
