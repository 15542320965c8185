"""The padded positions of a traced `nn.TransformerEncoder`.

For inference, eager runs the layers on a nested tensor, and pads the result with zeros. Torch
traces another path, which computes those positions.
"""

from typing import Any

import torch
from torch import Tensor, nn

from metas.compat import tracing
from metas.compat.patching import Undo


def _eager_nests(encoder: Any, src: Tensor) -> bool:
    layer = encoder.layers[0]
    needs_gradient = any(tensor.requires_grad for tensor in (src, *layer.parameters()))
    return (
        torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and not (layer.training or torch.is_autocast_enabled())
        and not (torch.is_grad_enabled() and needs_gradient)
        and src.ndim == 3
    )


def _as_in_eager(
    encoder: Any,
    output: Tensor,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Tensor:
    if mask is not None or src_key_padding_mask is None or not _eager_nests(encoder, src):
        return output
    is_padding = src_key_padding_mask != 0
    has_gaps = (is_padding & (is_padding.flip(1).logical_not().cumsum(1).flip(1) > 0)).any()
    padding = torch.zeros_like(output[:1, :1])
    padding = padding if encoder.norm is None else encoder.norm(padding)
    return torch.where((is_padding & ~has_gaps)[..., None], padding, output)


def _call(self: Any, *args: Any, **kwargs: Any) -> Any:
    output = nn.Module.__call__(self, *args, **kwargs)
    is_diverted = torch.compiler.is_compiling() or tracing.is_comparing()
    if is_diverted and type(self).forward is nn.TransformerEncoder.forward:
        return _as_in_eager(self, output, *args, **kwargs)
    return output


def patch_encoder() -> Undo:
    """Through `__call__`, since TorchScript reads the source of `forward`."""
    nn.TransformerEncoder.__call__ = _call  # type: ignore[method-assign]
    return lambda: delattr(nn.TransformerEncoder, "__call__")
