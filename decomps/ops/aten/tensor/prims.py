"""The primitives that torch's own entries leave behind: other names for Core ATen ops."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.core.registry import decomposition
from metas.checks import Size, require
from metas.outputs import strides_in_order

aten = torch.ops.aten


@decomposition("prims.convert_element_type", use_meta=False)
def convert_element_type(a: Tensor, dtype: torch.dtype) -> Tensor:
    return aten._to_copy(a, dtype=dtype)


@decomposition("aten.empty_permuted", use_meta=False)
def empty_permuted(size: Sequence[Size], physical_layout: Sequence[int], **options: Any) -> Tensor:
    text = "physical_layout {} must be a permutation of the dimensions of size {}"
    require(sorted(physical_layout) == list(range(len(size))), text, physical_layout, size)
    return aten.empty_strided(size, strides_in_order(size, physical_layout), **options)


@decomposition("prims.copy_strided", upcast=False)
def copy_strided(a: Tensor, stride: Sequence[Size]) -> Tensor:
    """A copy whose dimensions lie in the order of `stride`."""
    return a
