"""What `decomps.check` found, as data, text, HTML and JSON."""

import html
import json
import math
import textwrap
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch._ops import OpOverload

from decomps.checking.plot import loss_curves
from decomps.checking.text import JSON_VERSION, Section, printable
from decomps.core.selection import KEPT

NO_GRADIENTS = "Nothing has a gradient, so only the forward pass was checked."


class InputError(ValueError):
    """The model does not run on the inputs even in eager, or returns nothing to compare."""


@dataclass(frozen=True)
class Leftover:
    """An op that stayed in one pass of the lowered step."""

    op: OpOverload
    phase: Literal["forward", "backward"]
    count: int
    source: str | None
    """`file:line` of its first use."""
    reason: str
    """`kept`, `no entry`, or `declined: ` and why."""

    @property
    def is_kept(self) -> bool:
        return self.reason == KEPT


@dataclass(frozen=True)
class RuntimeFault:
    """The runtime fails, or differs from torch, on a lowered program that is right in torch."""

    problem: str
    op: OpOverload | None = None
    node: str | None = None
    """The first node of the lowered graph at which the problem shows."""
    source: str | None = None

    def __str__(self) -> str:
        place = f" at {self.source}" if self.source else ""
        return f"{self.op}{place} (node {self.node}): {self.problem}" if self.op else self.problem


@dataclass(repr=False)
class Report:
    differences: dict[str, str] = field(default_factory=dict)
    """The outputs, gradients and updated tensors that differ from eager's, and how."""
    error: str | None = None
    """Why the lowered step did not trace or run."""
    faults: dict[OpOverload, str] = field(default_factory=dict)
    """For each culprit, the call on which its entry is wrong, and how."""
    scripts: dict[OpOverload, str] = field(default_factory=dict)
    """For each culprit, the source of a script that reproduces its fault."""
    leftovers: list[Leftover] = field(default_factory=list)
    ops: dict[OpOverload, int] = field(default_factory=dict)
    """What a backend must implement, with counts."""
    has_loops: bool = False
    """Whether it must implement `while_loop` as well."""
    collectives: dict[OpOverload, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    graph_break: str | None = None
    """Why the model was not traced as one graph. A note tells of it too."""
    target: str | None = None
    runtime_fault: RuntimeFault | None = None
    unchecked: list[str] = field(default_factory=list)
    """The run-time checks that the target cannot hold."""
    losses: dict[str, list[float]] = field(default_factory=dict)
    """Of a training step: the curves of `eager` and of the target, each training on its own."""

    @property
    def ok(self) -> bool:
        """Outputs and all gradients agree with eager, and no entry is wrong."""
        return not (self.error or self.differences or self.faults or self.runtime_fault)

    @property
    def culprits(self) -> list[OpOverload]:
        """The ops whose entries are wrong."""
        return list(self.faults)

    def to_dict(self) -> dict[str, Any]:
        fault = self.runtime_fault
        return {
            "version": JSON_VERSION,
            "torch": str(torch.__version__),
            "ok": self.ok,
            "error": self.error,
            "differences": self.differences,
            "culprits": [
                {"op": str(op), "problem": problem, "script": self.scripts[op]}
                for op, problem in self.faults.items()
            ],
            "leftovers": [vars(each) | {"op": str(each.op)} for each in self.leftovers],
            "ops": {str(op): count for op, count in self.ops.items()},
            "has_loops": self.has_loops,
            "collectives": {str(op): count for op, count in self.collectives.items()},
            "notes": self.notes,
            "target": self.target,
            "runtime_fault": fault and vars(fault) | {"op": fault.op and str(fault.op)},
            "unchecked": self.unchecked,
            "losses": {
                name: [loss if math.isfinite(loss) else None for loss in curve]
                for name, curve in self.losses.items()
            },
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2)

    def _headlines(self) -> list[str]:
        if self.error:
            return [f"FAILED: the lowered step does not run: {self.error}", *self.notes]
        verdict = "OK: the lowered step agrees with eager."
        if self.target:
            verdict = f"OK: lowered for {self.target}, the step agrees with eager."
        if self.runtime_fault:
            kind, verb = ("WRONG", "differs") if self.differences else ("FAILED", "does not run")
            verdict = f"{kind}: the lowered step is right in torch, but {verb} on {self.target}."
            return [verdict, str(self.runtime_fault), *self.notes]
        if self.differences:
            verdict = "WRONG: the lowered step differs from eager."
        elif self.faults:
            verdict = "WRONG: an entry differs from its kernel, though this step hardly shows it."
        return [verdict, *self.notes]

    def _sections(self) -> list[Section]:
        left = [(e.op, e.phase, e.count, e.reason, e.source or "") for e in self.leftovers]
        curves = enumerate(zip(*self.losses.values(), strict=False), 1)
        losses = [(number, *(f"{loss:.7g}" for loss in row)) for number, row in curves]
        sections = [
            Section("Wrong entries", ("op", "fault"), [*self.faults.items()]),
            Section("Differences", ("result", "difference"), [*self.differences.items()]),
            Section("Losses", ("step", *self.losses), losses),
            Section("Left over", ("op", "pass", "count", "why", "source"), left),
            Section("No longer checked", ("check",), [(each,) for each in self.unchecked]),
            Section("Collectives", ("op", "count"), [*self.collectives.items()]),
        ]
        return [section for section in sections if section.rows]

    def _needed(self) -> tuple[str, str]:
        names = sorted(str(op).removeprefix("aten.").removesuffix(".default") for op in self.ops)
        names += ["while_loop"] * self.has_loops
        return f"A backend must implement {len(names)} ops", ", ".join(names)

    def __str__(self) -> str:
        title, names = self._needed()
        parts = ["\n".join(map(printable, self._headlines()))]
        parts += [section.as_text() for section in self._sections()]
        return "\n\n".join([*parts, "\n  ".join([title, *textwrap.wrap(names, 96)])])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        title, names = map(html.escape, self._needed())
        parts = [f"<p>{html.escape(line)}</p>" for line in self._headlines()]
        parts += [loss_curves(self.losses)] if self.losses else []
        parts += [section.as_html() for section in self._sections()]
        return "\n".join([*parts, f"<h3>{title}</h3><p>{names}</p>"])
