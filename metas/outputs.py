"""Describing an op's outputs: sizes that depend on data, layouts, and asking a meta directly."""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch._prims_common import suggest_memory_format
from torch._subclasses.fake_tensor import DynamicOutputShapeException, FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from metas import checks, registry
from metas.checks import Size
from metas.compat import tracing
from metas.compat.devices import device_of

Meta = Callable[..., Any]

# While `infer_outputs` runs: set if the meta meets a size that depends on data.
_saw_unbacked = contextvars.ContextVar[threading.Event | None]("saw_unbacked", default=None)


def unbacked_size(what: str, otherwise: Size | None = None) -> Size:
    """A size that depends on the values of the inputs.

    Without a ShapeEnv the result is `otherwise`; without that too, an error names `what`.
    """
    if saw_unbacked := _saw_unbacked.get():
        saw_unbacked.set()
        return 2
    size: Any = tracing.new_unbacked_size()
    size = otherwise if size is None else size
    if size is None:
        raise RuntimeError(
            checks.message(f"{what} depends on data; use fake tensors with a ShapeEnv")
        )
    return size


def on_cpu(tensor: Tensor) -> bool:
    """Whether to imitate the CPU kernel. The meta device imitates it too."""
    return device_of(tensor).type in ("cpu", "meta")


def cpu_memory_format(tensor: Tensor) -> torch.memory_format:
    """The result's format, for an op that keeps channels last on the CPU but not on CUDA."""
    return suggest_memory_format(tensor) if on_cpu(tensor) else torch.contiguous_format


def apply_output_mask(
    grads: Iterable[Tensor | None], output_mask: Iterable[bool]
) -> tuple[Tensor | None, ...]:
    """None for each gradient that a backward op was not asked for."""
    return tuple(grad if wanted else None for grad, wanted in zip(grads, output_mask, strict=True))


def strides_in_order(shape: Sequence[Size], order: Sequence[int]) -> list[Size]:
    """The strides of a dense tensor whose dimensions lie in memory in `order`, outermost first."""
    strides: list[Size] = [1] * len(shape)
    step: Size = 1
    for dim in reversed(order):
        strides[dim], step = step, step * torch.sym_max(shape[dim], 1)
    return strides


def empty_in_order(
    like: Tensor, shape: Sequence[Size], order: Sequence[int], dtype: torch.dtype | None = None
) -> Tensor:
    return like.new_empty_strided(shape, strides_in_order(shape, order), dtype=dtype)


def memory_order(tensor: Tensor) -> list[int]:
    """The dimensions from outermost to innermost, found without a guard on any size."""

    def magnitude(dim: int) -> int:
        stride: Size = tensor.stride(dim)
        if isinstance(stride, int):
            return stride
        expression = stride.node.expr
        return int(expression.xreplace(dict.fromkeys(expression.free_symbols, 1021)))

    return sorted(range(tensor.ndim), key=magnitude, reverse=True)


@functools.cache
def _private_fake_mode() -> FakeTensorMode:
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    return FakeTensorMode(allow_fallback_kernels=False, shape_env=ShapeEnv(), static_shapes=True)


def infer_outputs(
    op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, bool]:
    """Check a call as its meta does, unseen by any tracer, and return outputs without data.

    Their dtypes and layouts are eager's. The second result is whether a size depends on data; such
    a size is arbitrary here.
    """
    tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, Tensor)]
    fakes = [t for t in tensors if isinstance(t, FakeTensor)]
    mode = fakes[0].fake_mode if fakes else tracing.active_fake_mode()
    record = registry.records.get((op, "meta"))
    if record is None:
        registry.validate(op, args, kwargs)
    if mode is None and record is None:
        mode = _private_fake_mode()

    is_dynamic = record is None and torch.Tag.dynamic_output_shape in op.tags

    def fresh_fake(tensor: Tensor) -> Tensor:
        # A fake tensor remembers the symbols made from it, so a dynamic op gets a new one.
        if isinstance(tensor, FakeTensor) and not is_dynamic:
            return tensor
        return torch.empty_strided(
            tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device
        )

    saw_unbacked = threading.Event()
    token = _saw_unbacked.set(saw_unbacked)
    try:
        with _disable_current_modes(), mode or contextlib.nullcontext():
            if mode and (is_dynamic or len(fakes) < len(tensors)):
                args, kwargs = tree_map_only(Tensor, fresh_fake, (args, kwargs))
            if not is_dynamic:
                return (record.function if record else op)(*args, **kwargs), saw_unbacked.is_set()
            assert mode is not None
            with tracing.allow_scalar_outputs(mode), mode.shape_env.ignore_fresh_unbacked_symbols():  # type: ignore[union-attr]
                outputs = op(*args, **kwargs)
            sizes = (n for t in tree_leaves(outputs) if isinstance(t, Tensor) for n in t.shape)
            return outputs, not all(isinstance(size, int) for size in sizes)
    except (RuntimeError, ValueError, IndexError, TypeError) as error:
        if type(error).__module__ != "builtins" or record:
            raise
        raise type(error)(f"{op}: {error}") from error  # torch's own metas seldom name the op
    finally:
        _saw_unbacked.reset(token)


def opt_in_unbacked_size() -> Size:
    """As `unbacked_size`, but as in torch, the graph breaks unless the user allows such sizes."""
    mode = tracing.active_fake_mode()
    is_asked_for = mode is None or (
        mode.shape_env and mode.shape_env.allow_dynamic_output_shape_ops
    )
    if not is_asked_for and _saw_unbacked.get() is None:
        raise DynamicOutputShapeException(checks.current_op())
    return unbacked_size("the size of the result")
