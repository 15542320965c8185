"""A list of named passes, which runs over a copy of a program."""

import dataclasses
import functools
import inspect
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from torch._ops import OpOverload
from torch.export import ExportedProgram

from decomps.core import context
from decomps.core.diagnostics import LeftoverWarning, Loss, TargetWarning, recording
from decomps.core.graphs import op_nodes
from decomps.ir.editor import GraphEditor
from metas import schemas


class Pass(NamedTuple):
    """A function that edits a program in place, and its name in a pipeline."""

    name: str
    run: Callable[[GraphEditor], object]

    @staticmethod
    def of(function: Callable[..., object], name: str | None = None, /, **settings: Any) -> "Pass":
        """`function(editor, **settings)`, by default under the function's own name."""
        if not callable(function):
            raise TypeError(f"a pass is a function of a GraphEditor, got {type(function).__name__}")
        name = name or getattr(function, "__name__", type(function).__name__)
        return Pass(name, functools.partial(function, **settings))

    @property
    def summary(self) -> str:
        """The first line of the function's docstring."""
        return (inspect.getdoc(getattr(self.run, "func", self.run)) or "").partition("\n")[0]


PassLike = Pass | Callable[[GraphEditor], object]


@dataclasses.dataclass(frozen=True)
class PipelineResult:
    program: ExportedProgram
    seconds: dict[str, float]
    """The time that each pass took."""
    losses: dict[str, Loss]
    """What the program gave up, as the text of each `TargetWarning`."""
    leftovers: dict[OpOverload, str]
    """Why each op stayed that is neither Core ATen nor kept. With a target, there is none."""

    def warn(self, stacklevel: int) -> None:
        """`stacklevel` counts from the caller, as for `warnings.warn`."""
        if self.leftovers:
            listed = ", ".join(f"{op} ({reason})" for op, reason in self.leftovers.items())
            warnings.warn(f"could not lower {listed}", LeftoverWarning, stacklevel=stacklevel + 1)
        for loss in self.losses:
            warnings.warn(loss, TargetWarning, stacklevel=stacklevel + 1)


class Pipeline:
    """Immutable: the methods that change the list return a new pipeline."""

    def __init__(self, passes: Iterable[PassLike] = ()) -> None:
        self._passes = tuple(each if isinstance(each, Pass) else Pass.of(each) for each in passes)
        self.names = tuple(each.name for each in self._passes)
        for name in (name for name in self.names if self.names.count(name) > 1):
            raise ValueError(f"two passes are named {name}; rename one with Pass(name, function)")

    def __iter__(self) -> Iterator[Pass]:
        return iter(self._passes)

    def __repr__(self) -> str:
        width = max(map(len, self.names), default=0)
        return "\n".join(f"{each.name:{width}}  {each.summary}".rstrip() for each in self)

    def _place(self, name: str) -> int:
        if name not in self.names:
            hint = schemas.suggestion(str(name), self.names)
            raise ValueError(f"no pass {name!r}{hint} The passes are {', '.join(self.names)}.")
        return self.names.index(name)

    def before(self, name: str, *passes: PassLike) -> "Pipeline":
        """With `passes` in front of the one of that name."""
        return self._inserted(self._place(name), passes)

    def after(self, name: str, *passes: PassLike) -> "Pipeline":
        """With `passes` behind the one of that name."""
        return self._inserted(self._place(name) + 1, passes)

    def _inserted(self, place: int, passes: Iterable[PassLike]) -> "Pipeline":
        return Pipeline([*self._passes[:place], *passes, *self._passes[place:]])

    def until(self, name: str) -> "Pipeline":
        """The passes up to and including the one of that name."""
        return Pipeline(self._passes[: self._place(name) + 1])

    def run(self, program: ExportedProgram) -> PipelineResult:
        """The new program, with the time of each pass and what it would warn of."""
        editor, seconds = GraphEditor(program), {}
        settings = {"reads_bases_only": True, "may_train": _has_attention_backward(program)}
        with context.using(**settings), recording() as diagnostics:
            for name, run in self:
                start = time.perf_counter()
                run(editor)
                seconds[name] = time.perf_counter() - start
        return PipelineResult(editor.finish(), seconds, diagnostics.losses, diagnostics.leftovers)

    def __call__(self, program: ExportedProgram) -> ExportedProgram:
        """The new program. This warns as `decomps.lower` does."""
        result = self.run(program)
        result.warn(stacklevel=2)
        return result.program


def _has_attention_backward(program: ExportedProgram) -> bool:
    names = (op.name() for op, _ in op_nodes(program.graph_module))
    return any("attention" in name and "backward" in name for name in names)
