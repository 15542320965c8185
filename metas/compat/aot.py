"""Patches to aot_autograd, which export uses too. They act only on traces with a table of ours."""

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Callable
from typing import Any

from torch.fx import GraphModule

from metas.compat.patching import Undo, assign
from metas.compat.tracing import OwnEntry, active_table, using_table


@dataclasses.dataclass(frozen=True)
class Patch:
    module: str
    name: str
    wrapper: Callable[..., Any]
    """Takes torch's function, and then that function's arguments."""
    reason: str

    def apply(self) -> Undo:
        """Raises ImportError or AttributeError if torch has moved the function."""
        module = importlib.import_module(self.module)
        original = getattr(module, self.name)
        wrapped = functools.update_wrapper(functools.partial(self.wrapper, original), original)
        return assign(vars(module), self.name, wrapped)


def _note_table(create: Any, stack: contextlib.ExitStack, *args: Any, **kwargs: Any) -> Any:
    tables = (a.decompositions for a in (*args, *kwargs.values()) if hasattr(a, "fw_compiler"))
    stack.enter_context(using_table(next(tables, None) or {}))
    return create(stack, *args, **kwargs)


def _effect_unless_lowered(effect_of: Any, op: Any) -> Any:
    is_lowered = str(op) == "aten._linalg_check_errors.default" and isinstance(
        active_table().get(op), OwnEntry
    )
    return None if is_lowered else effect_of(op)


def patches(after_scalar_pass: Callable[[GraphModule], None]) -> list[Patch]:
    def tensorify_then(tensorify: Any, graph: GraphModule, *args: Any, **kwargs: Any) -> None:
        tensorify(graph, *args, **kwargs)
        after_scalar_pass(graph)

    return [
        Patch(
            "torch._functorch.aot_autograd",
            "create_aot_state",
            _note_table,
            "the later stages of a trace are not told its table",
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
    ]
