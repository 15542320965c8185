"""Calls whose tensors lie on more than one device."""

from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._pytree import tree_leaves, tree_map_only

from metas import schemas
from metas.compat.devices import refuse_mixed_fakes

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    return [t for t in tree_leaves(list(values)) if isinstance(t, Tensor)]


def accelerator(tensors: Iterable[Tensor]) -> torch.device | None:
    """The device of the first tensor that is on neither the CPU nor the meta device."""
    return next((t.device for t in tensors if t.device.type not in ("cpu", "meta")), None)


def with_scalars_on(device: torch.device, arguments: Arguments) -> Arguments:
    """A 0-D CPU tensor mixes with any device, but tensors made from it by `new_*` do not."""
    return tree_map_only(
        Tensor, lambda t: t.to(device) if t.ndim == 0 and t.is_cpu else t, arguments
    )


def on_one_device(op: OpOverload, arguments: Arguments, any_device: Collection[str]) -> Arguments:
    """Refuse mixed devices, as fake tensors do after a Meta kernel but not after `register_fake`.

    The arguments named in `any_device` are exempt: the kernel itself copies them to its device.
    """
    args, kwargs = arguments
    if accelerator(_tensors([*args, *kwargs.values()])) is None:
        return arguments
    named = schemas.bind(op, args, kwargs)
    bound = _tensors(value for name, value in named.items() if name not in any_device)
    refuse_mixed_fakes(op, bound)
    device = accelerator(bound)
    return (
        arguments if device is None or op._schema.is_mutable else with_scalars_on(device, arguments)
    )
