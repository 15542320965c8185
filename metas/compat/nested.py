"""Attention on jagged tensors, which torch computes in Python before any op is dispatched."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import is_fake
from torch.nested._internal.nested_tensor import nested_view_from_values_offsets_lengths

from metas.compat.importing import wrap_once_imported
from metas.compat.patching import Undo

_MODULE, _NAME = "torch.nested._internal.ops", "jagged_scaled_dot_product_attention"


def set_jagged_attention(
    _op: OpOverload, function: Callable[..., Any], when: Callable[..., Any]
) -> Undo:
    """Traced calls that pass `when` go to `function`. Torch imports its version on first use."""

    def wrap(torch_attention: Callable[..., Any]) -> Callable[..., Any]:
        def choose(query: Tensor, *args: Any, **kwargs: Any) -> Any:
            is_overridden = is_fake(query) and when(query, *args, **kwargs)
            return (function if is_overridden else torch_attention)(query, *args, **kwargs)

        return choose

    return wrap_once_imported(_MODULE, _NAME, wrap)


def is_jagged_in(tensor: Any, dim: int) -> bool:
    """Whether `tensor` is a nested tensor that is ragged in `dim`, with no gaps between rows."""
    return getattr(tensor, "_ragged_idx", None) == dim and tensor.lengths() is None


def longest_row(tensor: Any) -> int | None:
    """Known only if the tensor was made with `max_seqlen`."""
    return tensor._maybe_max_seqlen


def with_values(tensor: Any, values: Tensor) -> Tensor:
    """A jagged tensor with the rows of `tensor`, in dimension 1."""
    return nested_view_from_values_offsets_lengths(
        values,
        tensor.offsets(),
        None,
        min_seqlen=tensor._maybe_min_seqlen,
        max_seqlen=tensor._maybe_max_seqlen,
    )
