"""Queries of torch's dispatcher, and calls that bypass some of its keys."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload, OpOverloadPacket


def op_names() -> list[str]:
    return torch._C._dispatch_get_all_op_names()


def is_dispatched(op: OpOverload) -> bool:
    """False for the overloads that only TorchScript knows, such as `add.int`."""
    return torch._C._dispatch_has_kernel(op.name())


def has_kernel(op: OpOverload, key: str) -> bool:
    return is_dispatched(op) and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def is_composite(op: OpOverload) -> bool:
    return has_kernel(op, "CompositeImplicitAutograd")


def composite_kernel(op: OpOverload) -> Callable[..., Any]:
    """The CompositeImplicit kernel of `op`, even while export has overridden that kernel."""
    from torch._export.utils import _get_decomp_for_cia

    return _get_decomp_for_cia(op)


@functools.cache
def autocasts_inner_ops(op: OpOverload) -> bool:
    """Whether autocast acts only on the ops that `op` calls, as on the `bmm` within `einsum`."""
    keys = ("AutocastCPU", "AutocastCUDA")
    return is_composite(op) and not all(has_kernel(op, key) for key in keys)


@contextlib.contextmanager
def restored_autocast(op: OpOverload) -> Iterator[None]:
    """Restore the caller's autocast, which a dispatch mode hides, unless it has cast `op`."""
    devices = []
    with contextlib.suppress(RuntimeError), torch._C._RestorePythonTLSSnapshot():  # type: ignore[attr-defined]
        devices = [device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)]
    with contextlib.ExitStack() as stack:
        for name in (f"Autocast{device.upper()}" for device in devices):
            if not has_kernel(op, name):
                stack.enter_context(
                    torch._C._SetExcludeDispatchKeyGuard(getattr(DispatchKey, name), False)
                )
        yield


def is_transforming() -> bool:
    """Whether `vmap`, `grad` or forward mode is active. Our derivatives support none of them."""
    is_forward_mode = torch.autograd.forward_ad._current_level >= 0
    return is_forward_mode or torch._C._are_functorch_transforms_active()


def overload_for(packet: OpOverloadPacket, args: Any, kwargs: Any) -> OpOverload:
    return getattr(packet, torch._C._jit_resolve_packet(packet._qualified_op_name, *args, **kwargs))


def below_autograd(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return op(*args, **kwargs)


def call_with_torch_autograd(op: OpOverload, /, *args: Any, **kwargs: Any) -> Any:
    return op._op_dk(DispatchKey.Autograd, *args, **kwargs)


def without_autocast(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with torch._C._DisableAutocast():
        return function(*args, **kwargs)


def without_function_modes() -> contextlib.AbstractContextManager[Any]:
    return torch._C.DisableTorchFunction()


def redispatch(op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run a kernel from a dispatch mode. A plain call would drop the kernel's own conjugations."""
    with (
        torch._C._SetExcludeDispatchKeyGuard(DispatchKey.Conjugate, False),
        torch._C._SetExcludeDispatchKeyGuard(DispatchKey.Negative, False),
    ):
        return op(*args, **kwargs)


def is_copy_on_write(tensor: torch.Tensor) -> bool:
    return torch._C._is_cow_tensor(tensor)  # type: ignore[attr-defined]


def set_version_counter(tensor: torch.Tensor, version: int) -> None:
    torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))


def batch_norm_reserve(*arguments: Any) -> torch.Tensor:
    """Only cuDNN has a reserve space, and torch finds its size by querying the GPU."""
    if not torch.cuda.is_available():
        return arguments[0].new_empty(0, dtype=torch.uint8)
    return torch._decomp.decompositions._get_batch_norm_reserve_tensor(*arguments)
