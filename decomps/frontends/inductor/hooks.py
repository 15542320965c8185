"""The backend's writes to Inductor's private state. Each lasts for one compilation only."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any
from unittest import mock

from torch._functorch import partitioners
from torch._guards import detect_fake_mode
from torch._inductor import config, lowering
from torch._inductor.codegen import common
from torch._ops import OpOverload


def patched(owner: Any, **attributes: Any) -> contextlib.AbstractContextManager[Any]:
    return mock.patch.multiple(owner, **attributes)


def sizes_from_data(inputs: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
    """Our decompositions read such sizes even where Dynamo was not told to capture scalars."""
    mode = detect_fake_mode(inputs)
    return patched(mode, allow_scalar_outputs=True) if mode else contextlib.nullcontext()


def cpu_scheduling(scheduling: Callable[..., Any]) -> contextlib.AbstractContextManager[Any]:
    if config.cpu_backend != "cpp":
        return contextlib.nullcontext()
    common.init_backend_registration()
    return patched(common.device_codegens["cpu"], scheduling=scheduling)


@contextlib.contextmanager
def kernel_calls(ops: Collection[OpOverload]) -> Iterator[None]:
    """Lower `ops` to calls of their kernels, on arguments with the strides that eager has."""
    with (
        mock.patch.dict(lowering.lowerings),
        mock.patch.dict(lowering._maybe_layout_constraints),
        patched(
            lowering,
            fallbacks=type(lowering.fallbacks)(lowering.fallbacks),
        ),
    ):
        for op in ops:
            strides = lowering.constrain_to_fx_strides
            lowering.make_fallback(op, strides, warn=False, override_decomp=True)
        yield


def fusing(
    recomputable: Collection[OpOverload], fusible: Collection[OpOverload]
) -> contextlib.AbstractContextManager[Any]:
    """Tell the partitioner which ops it may run again in the backward, and which are no barrier."""
    stock = partitioners.get_default_op_list

    def extended() -> Any:
        kinds = stock()
        kinds.recomputable_ops.update(op.overloadpacket for op in recomputable)
        kinds.fusible_ops.update(op.overloadpacket for op in (*recomputable, *fusible))
        return kinds

    return patched(partitioners, get_default_op_list=extended)
