"""Patches to aot_autograd and make_fx, which export uses too. They act only on a decomps table."""

import contextlib
import dataclasses
import functools
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.fx import GraphModule

from metas.compat.patching import Undo, assign
from metas.compat.tracing import OwnEntry, active_table, table_of, using_table

LINALG_ERROR = " [LinAlgError]"
"""Ends the message of a run-time check for which eager raises that subclass of RuntimeError."""


class _Wrapped(functools.partial[Any]):
    def __hash__(self) -> int:
        """An op takes its hash from its `_op`, and must still be found in torch's sets."""
        return hash(self.args[0])


@dataclasses.dataclass(frozen=True)
class Patch:
    owner: str
    """A module, or an object as `module:name`."""
    name: str
    wrapper: Callable[..., Any]
    """Takes torch's function, and then that function's arguments."""
    reason: str

    def apply(self) -> Undo:
        """Raises ImportError or AttributeError if torch has moved the function."""
        owner = pkgutil.resolve_name(self.owner)
        original = getattr(owner, self.name)
        wrapped = functools.update_wrapper(_Wrapped(self.wrapper, original), original)
        return assign(vars(owner), self.name, wrapped)


def _record_table(create: Any, stack: contextlib.ExitStack, *args: Any, **kwargs: Any) -> Any:
    tables = (a.decompositions for a in (*args, *kwargs.values()) if hasattr(a, "fw_compiler"))
    stack.enter_context(using_table(next(tables, None) or {}))
    return create(stack, *args, **kwargs)


def _effect_unless_lowered(effect_of: Any, op: Any) -> Any:
    is_lowered = str(op) == "aten._linalg_check_errors.default" and isinstance(
        active_table().get(op), OwnEntry
    )
    return None if is_lowered else effect_of(op)


def _raise_linalg_error(check: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        return check(*args, **kwargs)
    except RuntimeError as error:
        text, marker, _ = str(error).partition(LINALG_ERROR)
        if marker:
            raise torch.linalg.LinAlgError(text) from None  # type: ignore[attr-defined]
        raise


def patches(
    after_scalar_pass: Callable[[GraphModule], None],
    find_entry: Callable[[Mapping[Any, Any], Any], Callable[..., Any] | None],
) -> list[Patch]:
    """`find_entry(table, op)` sees every traced op, and may give an entry that `table` lacks."""

    def decompose(stock: Any, mode: Any, op: Any, args: Any, kwargs: Any) -> Any:
        if (entry := find_entry(table_of(mode), op)) is None:
            return stock(mode, op, args, kwargs)
        with mode:
            return entry(*args, **kwargs)

    def tensorify_then(tensorify: Any, graph: GraphModule, *args: Any, **kwargs: Any) -> None:
        tensorify(graph, *args, **kwargs)
        after_scalar_pass(graph)

    return [
        Patch(
            "torch._functorch.aot_autograd",
            "create_aot_state",
            _record_table,
            "the later stages of a trace are not told its table",
        ),
        Patch(
            "torch.fx.experimental.proxy_tensor",
            "maybe_handle_decomp",
            decompose,
            "a table lacks the ops of a library that is imported later",
        ),
        Patch(
            "torch._higher_order_ops.effects",
            "_get_effect",
            _effect_unless_lowered,
            "with_effects hides _linalg_check_errors from the table",
        ),
        Patch(
            "torch._functorch._aot_autograd.graph_compile",
            "_apply_tensorify_python_scalars",
            tensorify_then,
            "this pass runs after the table, and emits ops that are not core",
        ),
        Patch(
            "torch:ops.aten._assert_async.msg",
            "_op",
            _raise_linalg_error,
            "a run-time check can only raise RuntimeError",
        ),
    ]
