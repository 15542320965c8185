"""One measurement of the policy, and the choice that follows from it."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, Literal

Choice = Literal["ours", "kernel", "inductor"]

MARGIN = 1.05
"""A kernel must be this much faster than what Inductor does, which can fuse with other ops."""
MOST_MEMORY = 1.25
_NEAR_WIDTH, _NEAR_SIZE = 2, 8


def ratio(a: int, b: int) -> float:
    """The larger over the smaller."""
    return max(a, b, 1) / max(min(a, b), 1)


@dataclasses.dataclass(frozen=True)
class Row:
    """A training step of some ops, timed in the three ways that the backend can run them."""

    ops: tuple[str, ...]
    when: str
    """An argument and the values that it must have, as in `mode=0|1`; or nothing."""
    device: str
    dtype: str
    threads: int
    scales: bool
    """Whether ours can use more threads as well as the kernel can."""
    width: int
    size: int
    kernel_ms: float | None
    inductor_ms: float | None
    """None where stock Inductor calls the kernel."""
    ours_ms: float | None
    memory: float | None
    """The peak memory of ours, over eager's."""
    is_local: bool = False
    """Whether `decomps tune` measured it on this machine."""

    @property
    def choice(self) -> Choice:
        return self.choice_with(self.threads)

    def choice_with(self, threads: int) -> Choice:
        """Unless ours scales, the others are taken to gain in full from more threads."""
        kernel, inductor, ours = (
            ms or math.inf for ms in (self.kernel_ms, self.inductor_ms, self.ours_ms)
        )
        handicap = 1 if self.scales else max(1, threads / self.threads)
        is_faster = ours * handicap < min(kernel, inductor)
        if is_faster and (self.memory or 0) <= MOST_MEMORY:
            return "ours"
        return "inductor" if inductor <= kernel * MARGIN else "kernel"

    def applies(self, arguments: Mapping[str, Any]) -> bool:
        name, _, values = self.when.partition("=")
        value = arguments.get(name)
        return not name or (
            f"{value:g}" if isinstance(value, float) else str(value)
        ) in values.split("|")

    def is_near(self, width: int, size: int) -> bool:
        return ratio(width, self.width) < _NEAR_WIDTH and ratio(size, self.size) < _NEAR_SIZE

    def stands_for(self, other: "Row") -> bool:
        """Whether both are about the same calls."""
        setting = ("ops", "when", "device", "dtype", "threads")
        is_alike = all(getattr(self, name) == getattr(other, name) for name in setting)
        return is_alike and self.is_near(other.width, other.size)
