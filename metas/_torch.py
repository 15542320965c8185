"""Every write to torch's private state, and every version switch.

Each function that changes something returns the function that changes it back.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp import decomposition_table, meta_table
from torch._library import simple_registry
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode

Function = Callable[..., Any]
Undo = Callable[[], None]

# A registration lasts only as long as its Library, so these are never dropped.
_restoring_libraries: dict[OpOverload, torch.library.Library] = {}


def is_after(major: int, minor: int) -> bool:
    return tuple(int(part) for part in torch.__version__.split(".")[:2]) > (major, minor)


# What the kernels of 2.16 do, and those of 2.14 do not.
SAMPLES_VOLUMES_BICUBICALLY = HUBER_BACKWARD_PROMOTES = ELU_BACKWARD_KEEPS_NAN = is_after(2, 14)


def op_names() -> list[str]:
    return torch._C._dispatch_get_all_op_names()


def is_dispatched(op: OpOverload) -> bool:
    """False for the overloads that only TorchScript knows, such as `add.int`."""
    return torch._C._dispatch_has_kernel(op.name())


def has_kernel(op: OpOverload, key: str) -> bool:
    return is_dispatched(op) and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def is_composite(op: OpOverload) -> bool:
    return has_kernel(op, "CompositeImplicitAutograd")


def is_copy_on_write(tensor: torch.Tensor) -> bool:
    return torch._C._is_cow_tensor(tensor)  # type: ignore[attr-defined]


def has_python_meta(op: OpOverload) -> bool:
    return op in meta_table


def has_meta(op: OpOverload) -> bool:
    return has_python_meta(op) or has_kernel(op, "Meta")


def _assign(table: MutableMapping[Any, Any], key: Any, value: Any) -> Undo:
    missing = object()
    previous = table.get(key, missing)
    table[key] = value

    def undo() -> None:
        if table.get(key) is not value:  # someone has replaced ours since; theirs stays
            return
        if previous is missing:
            del table[key]
        else:
            table[key] = previous

    return undo


def _forget_cached_results(op: OpOverload) -> None:
    op._dispatch_cache.clear()
    FakeTensorMode.cache_clear()


def set_traced_kernel(op: OpOverload, key: DispatchKey, function: Function) -> Undo:
    """A kernel for the Python dispatcher, which is on only while torch traces."""
    unassign = _assign(op.py_kernels, key, function)
    _forget_cached_results(op)

    def undo() -> None:
        unassign()
        _forget_cached_results(op)

    return undo


def _restore_meta_kernel(op: OpOverload, previous: Function) -> None:
    """Torch remembers one Python function per op and key, and ours has overwritten it."""
    if op not in _restoring_libraries:
        _restoring_libraries[op] = torch.library.Library(op.namespace, "FRAGMENT")
    _restoring_libraries[op].impl(op, previous, "Meta", allow_override=True)


def set_meta(op: OpOverload, function: Function) -> Undo:
    """Make `function` the meta in every place where a fake or a meta tensor looks for one."""
    previous = op.py_kernels.get(DispatchKey.Meta)
    library = torch.library.Library(op.namespace, "FRAGMENT")
    fakes = simple_registry.singleton.find(op.name()).fake_impl
    handle = fakes.register(function, "metas", lib=library, allow_override=True)
    steps = [_assign(meta_table, op, function), set_traced_kernel(op, DispatchKey.Meta, function)]

    def undo() -> None:
        handle.destroy()
        library._destroy()
        for step in steps:
            step()
        if callable(previous) and fakes.kernel is None:
            _restore_meta_kernel(op, previous)

    return undo


def amend_meta(op: OpOverload, amendment: Function) -> Undo:
    """Put `amendment(meta, ...)` in the place of each Python meta that torch has for `op`."""
    from torch._subclasses.fake_impls import op_implementations_dict as fake_rules

    steps = []
    previous, rule = op.py_kernels.get(DispatchKey.Meta), fake_rules.get(op)
    if rule is not None:

        def amended_rule(mode: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
            with mode:
                return amendment(functools.partial(_outside, mode, rule, func), *args, **kwargs)

        steps.append(_assign(fake_rules, op, amended_rule))
    if callable(previous):
        amended = functools.partial(amendment, previous)
        library = torch.library.Library(op.namespace, "FRAGMENT")
        library.impl(op, amended, "Meta", allow_override=True)
        steps += [
            _assign(meta_table, op, amended),
            set_traced_kernel(op, DispatchKey.Meta, amended),
            library._destroy,
            functools.partial(_restore_meta_kernel, op, previous),
        ]
    if not steps:
        raise RuntimeError("it has no Python meta to amend")

    def undo() -> None:
        for step in steps:
            step()
        _forget_cached_results(op)

    _forget_cached_results(op)
    return undo


def _outside(mode: FakeTensorMode, rule: Function, func: Any, *args: Any, **kwargs: Any) -> Any:
    """Torch calls a fake rule with its mode switched off."""
    from torch._subclasses.fake_tensor import unset_fake_temporarily

    with unset_fake_temporarily():
        return rule(mode, func, *args, **kwargs)


def set_flop_formula(op: OpOverload, formula: Function) -> Undo:
    from torch.utils import flop_counter

    return _assign(
        flop_counter.flop_registry, op.overloadpacket, flop_counter.shape_wrapper(formula)
    )


def add_global_decompositions(entries: Mapping[OpOverload, Function]) -> Undo:
    # These read the global table as they are imported: Inductor refuses entries for the ops that
    # it treats as fallbacks, and forward-mode autograd scripts some entries for use in eager.
    for module in ("torch._inductor.lowering", "torch._decomp.decompositions_for_jvp"):
        importlib.import_module(module)
    steps = []
    for op, entry in entries.items():
        # Without a place in meta_table, the entry would become the op's shape function.
        if op not in meta_table and not is_composite(op):
            steps.append(_assign(meta_table, op, decomposition_table.get(op, op)))
        steps.append(_assign(decomposition_table, op, entry))
        steps.append(_allow_inductor_fallback(op))
    FakeTensorMode.cache_clear()

    def undo() -> None:
        for step in steps:
            step()
        FakeTensorMode.cache_clear()

    return undo


def _allow_inductor_fallback(op: OpOverload) -> Undo:
    """With CI set, Inductor will not fall back on an unlisted op that has a global entry."""
    from torch._inductor.lowering import FALLBACK_ALLOW_LIST

    name = op._schema.name
    if name in FALLBACK_ALLOW_LIST:
        return lambda: None
    FALLBACK_ALLOW_LIST.add(name)
    return lambda: FALLBACK_ALLOW_LIST.discard(name)


def after_scalar_pass(mend: Callable[[torch.fx.GraphModule, Mapping[Any, Any]], None]) -> None:
    """Call `mend(graph, table)` each time that aot_autograd has turned floats into tensors."""
    try:
        module: Any = importlib.import_module("torch._functorch._aot_autograd.graph_compile")
        original = module._apply_tensorify_python_scalars
    except (ImportError, AttributeError):  # a torch without that pass leaves nothing to mend
        return

    def run_then_mend(graph: torch.fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
        result = original(graph, *args, **kwargs)
        # The pass is not told the table, but its callers hold it.
        config = sys._getframe(1).f_locals.get("aot_config")
        mend(graph, getattr(config, "decompositions", None) or {})
        return result

    module._apply_tensorify_python_scalars = run_then_mend


def drop_effect(op: OpOverload, is_lowered: Callable[[Any], bool]) -> None:
    """Have aot_autograd and export trace `op` as an ordinary op, if `is_lowered(its entry)`.

    Else they wrap it in `with_effects`, which hides it from the table.
    """
    from unittest import mock

    effects: Any = importlib.import_module("torch._higher_order_ops.effects")
    module: Any = importlib.import_module("torch._functorch.aot_autograd")
    create, effect_of = module.create_aot_state, effects._get_effect

    def without_effect(other: Any) -> Any:
        return None if other is op else effect_of(other)

    def create_state(stack: contextlib.ExitStack, *args: Any, **kwargs: Any) -> Any:
        config = next(a for a in (*args, *kwargs.values()) if isinstance(a, module.AOTConfig))
        if is_lowered((config.decompositions or {}).get(op)):
            stack.enter_context(mock.patch.object(effects, "_get_effect", without_effect))
        return create(stack, *args, **kwargs)

    module.create_aot_state = create_state


@contextlib.contextmanager
def lazy_views_honoured() -> Iterator[None]:
    """Within a dispatch mode, a kernel would else ignore the conjugations that it makes itself."""
    with (
        torch._C._SetExcludeDispatchKeyGuard(DispatchKey.Conjugate, False),
        torch._C._SetExcludeDispatchKeyGuard(DispatchKey.Negative, False),
    ):
        yield


def isolated_compilation() -> dict[str, Any]:
    """Options that keep a compilation from counting against the user's limit of recompiles."""
    option = "isolate_recompiles"
    return {option: True} if option in inspect.signature(torch.compile).parameters else {}


def active_fake_mode() -> FakeTensorMode | None:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE)  # type: ignore[return-value]


def is_tracing() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def symbolic_kernels() -> contextlib.AbstractContextManager[Any]:
    """The Python dispatcher, which make_fx leaves off for static shapes, though a size that depends
    on data needs it."""
    is_needed = active_fake_mode() is not None
    return torch._C._EnablePythonDispatcher() if is_needed else contextlib.nullcontext()


def new_unbacked_size() -> torch.SymInt | None:
    """A size that only the data can tell, or None where there is no way to express one.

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


@contextlib.contextmanager
def symbols_allowed() -> Iterator[None]:
    """Let a decomposition read a size from a tensor, or loop, whatever the front end's settings."""
    mode = active_fake_mode()
    if mode is None:
        yield
        return
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    if mode.shape_env is None:
        mode.shape_env = ShapeEnv()
    previous, mode.allow_scalar_outputs = mode.allow_scalar_outputs, True
    try:
        yield
    finally:
        mode.allow_scalar_outputs = previous
