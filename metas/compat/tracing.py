"""The state of the trace in progress: its modes, its symbols and its table."""

import contextlib
import contextvars
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._pytree import tree_map_only

from metas.compat.patching import patched

_MODES = torch._C._TorchDispatchModeKey
_table = contextvars.ContextVar[Mapping[Any, Any] | None]("table", default=None)
_comparing = contextvars.ContextVar("comparing", default=False)


class OwnEntry:
    """The base of the entries that `decomps` makes. A decomps table is any that holds one."""


@contextlib.contextmanager
def using_table(table: Mapping[Any, Any] | None) -> Iterator[None]:
    token = _table.set(table)
    try:
        yield
    finally:
        _table.reset(token)


@contextlib.contextmanager
def comparing() -> Iterator[None]:
    """For a comparison whose eager side runs under modes, where torch takes its traced paths."""
    token = _comparing.set(True)
    try:
        yield
    finally:
        _comparing.reset(token)


def is_comparing() -> bool:
    return _comparing.get()


def active_table() -> Mapping[Any, Any]:
    """The table of the aot_autograd, export or make_fx trace in progress; else an empty one."""
    if (table := _table.get()) is not None:
        return table
    mode = torch._C._get_dispatch_mode(_MODES.PROXY)
    return {} if mode is None else table_of(mode)


def table_of(mode: Any) -> Mapping[Any, Any]:
    """The table of make_fx's dispatch mode."""
    older = getattr(torch.fx.experimental.proxy_tensor, "CURRENT_DECOMPOSITION_TABLE", {})
    return getattr(mode, "decomposition_table", older)


def is_functional() -> bool:
    """Whether the trace is by aot_autograd or export, which functionalize in-place ops."""
    return _table.get() is not None


def uses_decomps_table(*_args: Any, **_kwargs: Any) -> bool:
    return any(isinstance(entry, OwnEntry) for entry in active_table().values())


def active_fake_mode() -> FakeTensorMode | None:
    return torch._C._get_dispatch_mode(_MODES.FAKE)  # type: ignore[return-value]


def is_tracing() -> bool:
    return torch._C._get_dispatch_mode(_MODES.PROXY) is not None


def is_in_dynamo() -> bool:
    """Whether `torch.compile` is running an op on fake tensors, and can break the graph there."""
    utils = sys.modules.get("torch._dynamo.utils")
    return utils is not None and utils.get_current_node() is not None


def is_bare_make_fx() -> bool:
    return is_tracing() and not is_functional()


def python_dispatcher_if_fake() -> contextlib.AbstractContextManager[Any]:
    """make_fx turns the Python dispatcher off for static shapes, but an unbacked size needs it."""
    is_needed = active_fake_mode() is not None
    return torch._C._EnablePythonDispatcher() if is_needed else contextlib.nullcontext()


def new_unbacked_size() -> torch.SymInt | None:
    """A symbol for a size that depends on data, or None where there is no ShapeEnv.

    A composite op may drop the output that has this size, as `ctc_loss` does; torch must not
    take that for a lost symbol.
    """
    mode = active_fake_mode()
    if mode is None or mode.shape_env is None:
        return None
    size = mode.shape_env.create_unbacked_symint()
    mode.shape_env.ignorable_fresh_unbacked_symbols.append(size.node.expr)
    torch.fx.experimental.symbolic_shapes._constrain_range_for_size(size)
    return size


def treat_as_size(size: torch.SymInt) -> None:
    """Torch widens a size's upper bound of 1 to 2, and then cannot unify it with a plain symbol."""
    if size.node.expr.is_Symbol:
        torch.fx.experimental.symbolic_shapes._constrain_range_for_size(size)


def allow_scalar_outputs(mode: FakeTensorMode | None) -> contextlib.AbstractContextManager[Any]:
    """Let a decomposition read a size from a tensor, or loop, whatever the front end's settings."""
    if mode is None:
        return contextlib.nullcontext()
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    if mode.shape_env is None:  # it must outlive the block, as the symbols do
        mode.shape_env = ShapeEnv()
    return patched(mode, allow_scalar_outputs=True)


@contextlib.contextmanager
def isolated_compiler() -> Iterator[Callable[..., Any]]:
    """A `torch.compile` that is free of caches, and of the user's limit of recompiles."""
    option = "isolate_recompiles"
    extra: Any = {option: True} if option in inspect.signature(torch.compile).parameters else {}
    limits: Any = {"recompile_limit": 1 << 16, "accumulated_recompile_limit": 1 << 16}
    # The mode that checks aliasing in a first call drops the conjugations within kernels.
    names = ("donated_buffer", "enable_autograd_cache", "check_custom_op_aliasing")
    off = {name: False for name in names if hasattr(torch._functorch.config, name)}
    with (
        torch._dynamo.config.patch(allow_rnn=True, suppress_errors=False, **limits),
        torch._functorch.config.patch(off),
    ):
        yield lambda model, **options: torch.compile(model, **options, **extra)


def replaying_views() -> Any:
    """A block in which autograd replays a view with the view's own op, not with `as_strided`."""
    return torch.autograd._force_original_view_tracking(True)  # type: ignore[call-arg]


def drop_ranges_of_expressions(shape_env: Any) -> None:
    """Loading a program notes a range for a size such as 2*s + 1, on which later traces fail."""
    for size in [each for each in getattr(shape_env, "var_to_range", ()) if not each.is_Symbol]:
        del shape_env.var_to_range[size]


def with_current_symbols(fake: Any) -> Any:
    """A fake tensor keeps the symbols that it was made with, after they are replaced by others."""
    sizes = [each.node for each in fake.shape if isinstance(each, torch.SymInt)]
    if all(each._expr == each.expr for each in sizes):
        return fake

    def current(size: torch.SymInt) -> Any:
        return size.node.shape_env.create_symintnode(size.node.expr, hint=size.node.hint)

    with fake.fake_mode:
        layout = tree_map_only(torch.SymInt, current, (tuple(fake.shape), fake.stride()))
        return fake.new_empty_strided(*layout)
