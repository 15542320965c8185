"""Why a training step cannot be made, or a state not be taken."""

from collections.abc import Iterable


class TrainingError(ValueError):
    """The model, the loss, the optimizer or the state does not fit a training step."""


def some_of(names: Iterable[str]) -> str:
    first, rest = (listed := list(names))[:5], listed[5:]
    return ", ".join(first) + (f" and {len(rest)} more" if rest else "")
