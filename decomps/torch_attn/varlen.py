"""Attention on sequences that lie end to end, as flash attention."""

from typing import Any

import torch
from torch import Tensor

from decomps.core.entry import Declined
from decomps.core.registry import decomposition
from metas import checks, schemas

aten = torch.ops.aten
_FOR_THE_KERNEL_ALONE = ("enable_gqa", "num_splits")


def _by_flash(op: Any, tensors: str, *args: Any, **kwargs: Any) -> Any:
    """The releases of torch differ in the optional arguments, so all go by their names."""
    named = schemas.bind(checks.current_op(), args, kwargs)
    given = [named.pop(name) for name in (*tensors.split(), "cu_seq_q", "cu_seq_k")]
    given += [named.pop("max_q"), named.pop("max_k"), 0.0, named.pop("is_causal")]
    given += [named.pop("rng_state")] * 2 if "rng_state" in named else [False]
    named["window_size_left"], named["window_size_right"] = named.pop("window_size") or (-1, -1)
    options = {n: v for n, v in named.items() if v is not None and n not in _FOR_THE_KERNEL_ALONE}
    for name in options.keys() - {argument.name for argument in op._schema.arguments}:
        if isinstance(options[name], Tensor) or options[name]:
            raise Declined(f"its argument {name} is newer than this library")
        del options[name]
    return op(*given, **options)


@decomposition("torch_attn._varlen_attn", upcast=False)
def attention(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`_flash_attention_forward`, without dropout."""
    results = _by_flash(aten._flash_attention_forward.default, "query key value", *args, **kwargs)
    return *results[:2], torch.zeros_like(results[2])


@decomposition("torch_attn._varlen_attn_backward", upcast=False)
def attention_backward(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`_flash_attention_backward`, without dropout."""
    tensors = "grad_out query key value out lse"
    return _by_flash(aten._flash_attention_backward.default, tensors, *args, **kwargs)
