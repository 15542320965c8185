"""Several C++ functions for one run of the compiler, which spends most of its time on headers.

The generated code imports this module, so code from a cache finds the same libraries again.
"""

import dataclasses
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

from torch._inductor.async_compile import AsyncCompile, get_compile_threads

PROLOGUE = f"from {__name__} import Bundler\nasync_compile = Bundler()"
_LONE_FUNCTION = re.compile(r'(\s*#include <[^>]*>\s*extern "C"\s+void\s+kernel)\(')


@dataclasses.dataclass(frozen=True, eq=False)
class _Function:
    types: Sequence[str]
    source: str

    def slots(self) -> list[tuple[str, int]]:
        """Each argument's type, and how many of that type precede it."""
        return [(kind, self.types[:i].count(kind)) for i, kind in enumerate(self.types)]


class _Bundle:
    """Inductor binds one function to Python. Its first argument here says which of ours to call."""

    def __init__(self, functions: list[_Function]) -> None:
        self.functions = functions
        self.slots = sorted({slot for function in functions for slot in function.slots()})

    def types(self) -> list[str]:
        return ["int64_t", *(kind for kind, _ in self.slots)]

    def source(self) -> str:
        name = {slot: f"slot{i}" for i, slot in enumerate(self.slots)}
        parameters = "".join(f", {slot[0]} {name[slot]}" for slot in self.slots)
        definitions, calls = [], []
        for i, function in enumerate(self.functions):
            definitions.append(_LONE_FUNCTION.sub(rf"\g<1>_{i}(", function.source, 1))
            arguments = ", ".join(name[slot] for slot in function.slots())
            calls.append(f"if (which == {i}) kernel_{i}({arguments});")
        entry = f'extern "C" void kernel(int64_t which{parameters})'
        return "\n".join([*definitions, entry, "{", *calls, "}"])

    def caller(self, function: _Function, kernel: Callable[..., None]) -> Callable[..., None]:
        """The slots of the others get any tensor, or `which` for a number."""
        which, own = self.functions.index(function), function.slots()
        tensor = next(i for i, kind in enumerate(function.types) if "*" in kind)
        places = {slot: tensor if "*" in slot[0] else -1 for slot in self.slots}
        places |= {slot: i for i, slot in enumerate(own)}
        spread = operator.itemgetter(-1, *places.values())
        return lambda *args: kernel(*spread((*args, which)))


def _evenly(functions: list[_Function], count: int) -> list[_Bundle]:
    groups: list[list[_Function]] = [[] for _ in range(min(count, len(functions)))]
    for function in sorted(functions, key=lambda each: -len(each.source)):
        min(groups, key=lambda group: sum(len(each.source) for each in group)).append(function)
    return [_Bundle(group) for group in groups]


class Bundler(AsyncCompile):
    """Holds the functions back until all are known, and makes one bundle for each compiler."""

    def cpp_pybinding(self, argtypes: list[str], source_code: str) -> Any:
        if _LONE_FUNCTION.match(source_code) and any("*" in kind for kind in argtypes):
            return _Function(argtypes, source_code)
        return super().cpp_pybinding(argtypes, source_code)

    def wait(self, scope: dict[str, Any]) -> None:
        names = {value: name for name, value in scope.items() if isinstance(value, _Function)}
        bundles = _evenly([*names], get_compile_threads())
        kernels = {
            str(i): super(Bundler, self).cpp_pybinding(bundle.types(), bundle.source())
            for i, bundle in enumerate(bundles)
        }
        super().wait(kernels)
        for bundle, kernel in zip(bundles, kernels.values(), strict=True):
            scope |= {names[each]: bundle.caller(each, kernel) for each in bundle.functions}
        super().wait(scope)
