"""What a program gives up to run on a target, and why it cannot run there."""

import contextlib
import contextvars
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from torch.fx import Node

from decomps.core.graphs import source_line


class TargetWarning(UserWarning):
    """To run on the target, a program lost accuracy or checks, or its inputs changed in dtype."""


class Obstacle(NamedTuple):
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


_logs = contextvars.ContextVar[tuple[list[str], ...]]("logs", default=())


def note_loss(text: str) -> None:
    for log in _logs.get():
        if text not in log:
            log.append(text)


class DroppedChecks(str):
    """The loss that a report lists apart, as `unchecked`."""


def other_than_checks(losses: Iterable[str]) -> list[str]:
    return [loss for loss in losses if not isinstance(loss, DroppedChecks)]


@contextlib.contextmanager
def recording_losses() -> Iterator[list[str]]:
    log: list[str] = []
    token = _logs.set((*_logs.get(), log))
    try:
        yield log
    finally:
        _logs.reset(token)
