"""Which calls of a model the policy decides."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from decomps.inductor import policy
from decomps.inductor.policy.row import Row
from decomps.inductor.tuning.cases import CASES, Case
from metas import schemas

Call = tuple[Case, Row]
"""The row has the call's setting, and no figures."""

_SCATTERS = {"aten._index_put_impl", "aten.index_add", "aten.scatter_add", policy.SCATTER}


class _Recorder(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outputs = op(*args, **(kwargs := kwargs or {}))
        name = str(getattr(op, "overloadpacket", "")).rstrip("_")
        name = policy.SCATTER if name in _SCATTERS else name
        for case in (case for case in CASES if name in case.ops.split()):
            arguments = schemas.bind(op, args, kwargs)
            if (kind := policy.device_and_dtype((args, kwargs))) is not None:
                row = case.row(*kind, *policy.width_and_size(op, (args, kwargs), outputs))
                if row.size and row.applies(arguments) and arguments.get("accumulate", True):
                    self.calls.append((case, row))
        return outputs


def calls_of(run: Callable[[], Any]) -> list[Call]:
    with _Recorder() as recorder:
        run()
    return recorder.calls


def forward_and_backward(model: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
    outputs = [t for t in tree_leaves(model(*args, **kwargs)) if isinstance(t, Tensor)]
    if tracked := [t for t in outputs if t.requires_grad]:
        torch.autograd.backward(tracked, [torch.ones_like(t) for t in tracked])


def distinct(calls: list[Call]) -> list[Call]:
    """The largest of those that are alike. Scatters come first, as the others build on them."""
    kept: list[Call] = []
    for case, row in sorted(calls, key=lambda call: (call[0].ops != policy.SCATTER, -call[1].size)):
        if not any(other.stands_for(row) for _, other in kept):
            kept.append((case, dataclasses.replace(row, is_local=True)))
    return kept
