"""Attention on sequences that lie end to end, by the kernel that torch has chosen."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from decomps.core.diagnostics import Declined
from decomps.core.registry import decomposition
from metas import checks, schemas

aten = torch.ops.aten
_RENAMED = {"cu_seq_q": "cum_seq_q", "cu_seq_k": "cum_seq_k", "lse": "logsumexp"}
_NOT_FORWARDED = ("enable_gqa", "num_splits", "return_lse", "backend", "window_size", "rng_state")


def _by_kernel(kernels: Any, *args: Any, **kwargs: Any) -> Any:
    """The releases of torch differ in the optional arguments, so all go by their names."""
    named = schemas.bind(checks.current_op(), args, kwargs)
    op = kernels[named.get("backend") == SDPBackend.CUDNN_ATTENTION.value]
    left, right = named["window_size"] or (-1, -1)
    values = {
        _RENAMED.get(name, name): v for name, v in named.items() if name not in _NOT_FORWARDED
    }
    takes = {argument.name for argument in op._schema.arguments}
    for name in values.keys() - takes:
        if isinstance(values[name], Tensor) or values[name]:
            raise Declined(f"its argument {name} is newer than this library")
    values |= {"window_size_left": left, "window_size_right": right, "dropout_p": 0.0}
    values |= {"attn_bias": None, "compute_log_sumexp": True, "return_debug_mask": False}
    seeds = ("rng_state", "unused", "philox_seed", "philox_offset")
    values |= dict.fromkeys(seeds, named.get("rng_state"))
    return op(**{name: value for name, value in values.items() if name in takes})


@decomposition("torch_attn._varlen_attn", upcast=False)
def attention(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """Flash or cuDNN attention, without dropout."""
    kernels = aten._flash_attention_forward.default, aten._cudnn_attention_forward.default
    output, logsumexp, *_ = _by_kernel(kernels, *args, **kwargs)
    return output, logsumexp, output.new_zeros(2, dtype=torch.int64)


@decomposition("torch_attn._varlen_attn_backward", upcast=False)
def attention_backward(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """The backward of the same kernel."""
    kernels = aten._flash_attention_backward.default, aten._cudnn_attention_backward.default
    return _by_kernel(kernels, *args, **kwargs)
