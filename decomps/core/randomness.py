"""Which ops are random, and which calls of them draw numbers."""

from typing import Any

import torch

from metas.schemas import bind

# These take a dropout rate and have the tag, but their kernels refuse any rate but 0.
_WITHOUT_DROPOUT = "_scaled_dot_product_flash_attention_for_cpu"
_RATES = ("dropout_p", "dropout")


def is_random(op: Any) -> bool:
    """Whether some calls of `op` draw from a generator."""
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
    return is_tagged and not op._opname.startswith(_WITHOUT_DROPOUT)


def has_fused_dropout(op: Any) -> bool:
    """Whether `op` applies dropout within a larger kernel, or is the backward of such a kernel."""
    if not hasattr(op, "_schema") or op._opname.startswith(_WITHOUT_DROPOUT):
        return False
    return any(argument.name in _RATES for argument in op._schema.arguments)


def may_draw(op: Any) -> bool:
    """Whether `op` can be random, or repeat the draws of its forward pass."""
    return is_random(op) or has_fused_dropout(op)


def draws(op: Any, args: Any, kwargs: Any) -> bool:
    """Whether this call does. Attention, `rrelu` and recurrent layers do only in some modes."""
    if not may_draw(op):
        return False
    named = bind(op, args, kwargs)
    is_off = any(named.get(switch) == 0 for switch in (*_RATES, "train", "training"))
    return not is_off and named.get("num_layers") != 1
