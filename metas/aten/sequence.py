"""Splitting sequences into heads."""

from torch import Tensor

from metas.checks import require
from metas.registry import meta


@meta("aten._transform_bias_rescale_qkv")
def split_heads(qkv: Tensor, qkv_bias: Tensor, num_heads: int) -> tuple[Tensor, ...]:
    batch, length, width = qkv.shape
    require(width % (3 * num_heads) == 0, "the width of qkv must be a multiple of 3 num_heads")
    return tuple(qkv.new_empty((batch, num_heads, length, width // (3 * num_heads))) for _ in "qkv")
