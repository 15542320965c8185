"""Per-channel observers that have not run. Their kernel resizes their buffers; a graph cannot."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from decomps.core.snapshots import same_attributes, same_random_numbers
from metas.compat import dispatcher
from metas.ops.aten.quantisation import OBSERVER_STATE, is_unused_observer
from metas.schemas import bind

Replacements = dict[Tensor, Tensor]


class _FirstObservations(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.sized: Replacements = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten._fused_moving_avg_obs_fq_helper.default:
            call = bind(func, args, kwargs or {})
            if is_unused_observer(call["running_min"], call["per_row_fake_quant"]):
                channels = [call["self"].shape[call["ch_axis"]]]
                for name, value in OBSERVER_STATE.items():
                    self.sized[call[name]] = call[name].new_full(channels, value)
        return dispatcher.redispatch(func, *args, **kwargs or {})


@contextlib.contextmanager
def _with_buffers(model: nn.Module, new: Replacements) -> Iterator[None]:
    homes = [module._buffers for module in model.modules()]
    places = [(home, name, old) for home in homes for name, old in home.items() if old in new]
    try:
        for home, name, old in places:
            home[name] = new[old]  # type: ignore[index]
        yield
    finally:
        for home, name, old in places:
            home[name] = old


def sized_observers(
    model: Any, run: Callable[[Any, Any], Any], args: Any, kwargs: Any
) -> contextlib.AbstractContextManager[None]:
    """A block in which they have their channels, and have still seen nothing.

    `run(args, kwargs)` calls the model. One call, on copies of its buffers, shows the channels.
    """
    modules = [*model.modules()] if isinstance(model, nn.Module) else []
    if not any(buffer.numel() == 0 for each in modules for buffer in each.buffers(recurse=False)):
        return contextlib.nullcontext()
    copies = {buffer: buffer.detach().clone() for buffer in model.buffers()}
    with (
        contextlib.suppress(Exception),  # the caller's own run reports it
        same_attributes(modules),
        same_random_numbers(),
        _with_buffers(model, copies),
        torch.no_grad(),
        _FirstObservations() as seen,
    ):
        run(*tree_map_only(Tensor, torch.clone, (args, kwargs)))
    return _with_buffers(
        model, {old: seen.sized[t] for old, t in copies.items() if t in seen.sized}
    )
