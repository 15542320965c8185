"""Writes to torch's tables of metas, kernels and decompositions. Each returns its undo."""

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._C import DispatchKey
from torch._decomp import decomposition_table, meta_table
from torch._library import simple_registry
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily

from metas.compat.dispatcher import below_autograd, has_kernel, is_composite
from metas.compat.patching import Undo, assign, chain_undos
from metas.compat.tracing import OwnEntry

Function = Callable[..., Any]

# A registration lasts only as long as its Library, so these are never dropped.
_restoring_libraries: dict[OpOverload, torch.library.Library] = {}
_displaced_decompositions: dict[OpOverload, Function | None] = {}


def python_meta(op: OpOverload) -> Function | None:
    return meta_table.get(op)


def has_meta(op: OpOverload) -> bool:
    return op in meta_table or has_kernel(op, "Meta")


def torch_decomposition(op: OpOverload) -> Function | None:
    """The entry of torch's global table, also while `decomps.install()` has displaced it."""
    entry = decomposition_table.get(op)
    return _displaced_decompositions.get(op) if isinstance(entry, OwnEntry) else entry


def _forget_cached_results(op: OpOverload) -> None:
    op._dispatch_cache.clear()
    FakeTensorMode.cache_clear()


def _set_traced_kernel(
    op: OpOverload, key: DispatchKey, function: Function, when: Function | None = None
) -> Undo:
    """A kernel for the Python dispatcher, which is on only while torch traces.

    A call for which `when` is false goes to the kernel that was there before.
    """
    previous: Any = op.py_kernels.get(key) or functools.partial(op._op_dk, key)
    if key == DispatchKey.Autograd and not op.has_kernel_for_dispatch_key(key):
        previous = functools.partial(below_autograd, op)  # to call a missing kernel would crash

    def choose(*args: Any, **kwargs: Any) -> Any:
        return (function if when and when(*args, **kwargs) else previous)(*args, **kwargs)

    _forget_cached_results(op)
    unassign = assign(op.py_kernels, key, choose if when else function)
    return chain_undos(unassign, functools.partial(_forget_cached_results, op))


def set_derivative(op: OpOverload, kernel: Function, when: Function | None = None) -> Undo:
    return _set_traced_kernel(op, DispatchKey.Autograd, kernel, when)


def set_composite(op: OpOverload, function: Function, when: Function | None = None) -> Undo:
    """Have traces see the ops that `function` calls, in place of `op`."""
    keys = (DispatchKey.CompositeImplicitAutograd, DispatchKey.Autograd)
    if not op.has_kernel_for_dispatch_key(keys[0]):
        return chain_undos(set_meta(op, function), set_derivative(op, function, when))
    used = [key for key in keys if op.has_kernel_for_dispatch_key(key)]
    # Where export keeps the op, a fake tensor would take torch's formula from its global table.
    is_listed = keys[0] in op.py_kernels and op in decomposition_table and op not in meta_table
    undos = [assign(meta_table, op, function)] if is_listed else []
    return chain_undos(*undos, *[_set_traced_kernel(op, key, function, when) for key in used])


def _restore_meta_kernel(op: OpOverload, previous: Function) -> None:
    """Torch remembers one Python function per op and key, so destroying a Library loses it."""
    if op not in _restoring_libraries:
        _restoring_libraries[op] = torch.library.Library(op.namespace, "FRAGMENT")
    _restoring_libraries[op].impl(op, previous, "Meta", allow_override=True)


def _set_python_meta(op: OpOverload, function: Function) -> Undo:
    return chain_undos(
        assign(meta_table, op, function), _set_traced_kernel(op, DispatchKey.Meta, function)
    )


def set_meta(op: OpOverload, function: Function) -> Undo:
    """Make `function` the meta in every place where a fake or a meta tensor looks for one."""
    previous = op.py_kernels.get(DispatchKey.Meta)
    library = torch.library.Library(op.namespace, "FRAGMENT")
    fakes = simple_registry.singleton.find(op.name()).fake_impl
    handle = fakes.register(function, "metas", lib=library, allow_override=True)

    def restore() -> None:
        if callable(previous) and fakes.kernel is None:
            _restore_meta_kernel(op, previous)

    return chain_undos(handle.destroy, library._destroy, _set_python_meta(op, function), restore)


def can_wrap_meta(op: OpOverload) -> bool:
    from torch._subclasses.fake_impls import op_implementations_dict as fake_rules

    return op in fake_rules or callable(op.py_kernels.get(DispatchKey.Meta))


def wrap_meta(op: OpOverload, wrapper: Function) -> Undo:
    """Replace each Python meta that torch has for `op` with `wrapper(meta, ...)`."""
    from torch._subclasses.fake_impls import op_implementations_dict as fake_rules

    steps = []
    previous, rule = op.py_kernels.get(DispatchKey.Meta), fake_rules.get(op)
    if rule is not None:

        def wrapped_rule(mode: Any, func: Any, *args: Any, **kwargs: Any) -> Any:
            def torch_rule(*args: Any, **kwargs: Any) -> Any:
                with unset_fake_temporarily():  # as torch calls it
                    return rule(mode, func, *args, **kwargs)

            with mode:
                return wrapper(torch_rule, *args, **kwargs)

        steps.append(assign(fake_rules, op, wrapped_rule))
    if callable(previous):
        wrapped = functools.partial(wrapper, previous)
        library = torch.library.Library(op.namespace, "FRAGMENT")
        library.impl(op, wrapped, "Meta", allow_override=True)
        restore = functools.partial(_restore_meta_kernel, op, previous)
        steps += [_set_python_meta(op, wrapped), library._destroy, restore]
    if not steps:
        raise RuntimeError("it has no Python meta to wrap")
    _forget_cached_results(op)
    return chain_undos(*steps, functools.partial(_forget_cached_results, op))


def set_flop_formula(op: OpOverload, formula: Function) -> Undo:
    from torch.utils.flop_counter import flop_registry, shape_wrapper

    return assign(flop_registry, op.overloadpacket, shape_wrapper(formula))


def add_global_decompositions(entries: Mapping[OpOverload, Function]) -> Undo:
    # Import these two modules first, as they read the global table on import: Inductor refuses
    # entries for its fallback ops, and forward-mode autograd scripts some entries for use in eager.
    from torch._inductor.lowering import FALLBACK_ALLOW_LIST

    importlib.import_module("torch._decomp.decompositions_for_jvp")
    steps = []
    for op, entry in entries.items():
        _displaced_decompositions[op] = decomposition_table.get(op)
        # Without a key in meta_table, fake tensors would run the entry to find the op's shapes.
        if op not in meta_table and not is_composite(op):
            steps.append(assign(meta_table, op, decomposition_table.get(op, op)))
        steps.append(assign(decomposition_table, op, entry))
        # With CI set, Inductor will not fall back on an unlisted op that has a global entry.
        if op._schema.name not in FALLBACK_ALLOW_LIST:
            FALLBACK_ALLOW_LIST.add(op._schema.name)
            steps.append(functools.partial(FALLBACK_ALLOW_LIST.discard, op._schema.name))
    FakeTensorMode.cache_clear()
    return chain_undos(*steps, FakeTensorMode.cache_clear)
