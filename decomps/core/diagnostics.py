"""What lowering reports: entries that declined, what a program lost, and why it cannot run."""

import contextlib
import dataclasses
import enum
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torch._ops import OpOverload
from torch.fx import Node

from decomps.core import context
from decomps.core.graphs import source_line


class Declined(Exception):
    """Raise this in a decomposition, before it emits any op, to let the kernel run instead."""


class NeedsLoop(Declined):
    """The decomposition needs a loop, and the options allow none."""


class LeftoverWarning(UserWarning):
    """Some ops of a lowered program are neither Core ATen nor among those to keep."""


class TargetWarning(UserWarning):
    """To run on the target, a program lost accuracy or checks, or its inputs changed in dtype."""


class Obstacle(NamedTuple):
    """One cause of a `LoweringError`."""

    op: str
    source: str | None
    reason: str
    advice: str

    @staticmethod
    def at(node: Node, reason: str, advice: str) -> "Obstacle":
        return Obstacle(str(node.target), source_line(node), reason, advice)

    def __str__(self) -> str:
        place = f" at {self.source}" if self.source else ""
        return f"{self.op}{place}: {self.reason}. {self.advice}."


class LoweringError(ValueError):
    """The program cannot run on the target."""

    def __init__(self, *obstacles: Obstacle) -> None:
        super().__init__(*obstacles)
        self.obstacles = list(dict.fromkeys(obstacles))

    def __str__(self) -> str:
        return "\n".join(map(str, self.obstacles))


class StateError(LoweringError):
    """The target's own converter would lose these updates. A bundle keeps them."""

    @staticmethod
    def of(names: Iterable[str], reason: str) -> "StateError":
        first, *others = names
        subject = first + (f" and {len(others)} more" if others else "")
        advice = "Ship it with `decomps.save` or `decomps ship`, or write to a clone"
        return StateError(Obstacle(f"The update of {subject}", None, reason, advice))


class Loss(enum.Enum):
    """What a program gave up to run on a target."""

    CHECKS = enum.auto()
    """Run-time checks. Reports list these apart, as `unchecked`."""
    OTHER = enum.auto()
    """Accuracy, range, state, or the dtypes of inputs and outputs."""


@dataclasses.dataclass
class Diagnostics:
    declined: dict[OpOverload, Declined] = dataclasses.field(default_factory=dict)
    """The last reason that each op's entry gave."""
    losses: dict[str, Loss] = dataclasses.field(default_factory=dict)
    """The text of each `TargetWarning`, with its kind."""
    leftovers: dict[OpOverload, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)


@contextlib.contextmanager
def recording() -> Iterator[Diagnostics]:
    """Collect what is reported within the block."""
    diagnostics = Diagnostics()
    with context.using(recorders=(*context.current().recorders, diagnostics)):
        yield diagnostics


def innermost_recorder() -> Diagnostics:
    """In a pass: what has been reported since its pipeline started."""
    return context.current().recorders[-1]


def report_decline(op: OpOverload, reason: Declined) -> None:
    for recorder in context.current().recorders:
        recorder.declined[op] = reason.with_traceback(None)  # its frames hold tensors


def report_loss(text: str, kind: Loss = Loss.OTHER) -> None:
    """Tell the user, by a `TargetWarning` or a report's note, what the program gave up."""
    for recorder in context.current().recorders:
        recorder.losses[text] = kind


def report_note(text: str) -> None:
    """Add a remark on the check itself to the report in progress."""
    for recorder in context.current().recorders:
        recorder.notes.append(text)
