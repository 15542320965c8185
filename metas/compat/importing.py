"""Import hooks: callbacks that run once someone else has imported a module."""

import dataclasses
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from metas.compat.patching import Undo, assign, chain_undos


@dataclasses.dataclass(eq=False)
class _ImportHook:
    name: str
    callback: Callable[[], None]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_call(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:
                self.callback()

        spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
        return spec

    def remove(self) -> None:
        if self in sys.meta_path:
            sys.meta_path.remove(self)


def after_import(name: str, callback: Callable[[], None]) -> Undo:
    hook = _ImportHook(name, callback)
    sys.meta_path.insert(0, hook)
    return hook.remove


def wrap_once_imported(module: str, name: str, wrap: Callable[[Any], Any]) -> Undo:
    """Replace a module's function with `wrap(function)`, without importing the module."""
    undos: list[Undo] = []

    def apply() -> None:
        if name in (names := vars(sys.modules[module])):
            undos.append(assign(names, name, wrap(names[name])))

    if module in sys.modules:
        apply()
    else:
        undos.append(after_import(module, apply))
    return lambda: chain_undos(*undos)()
