"""Changes to another module's state. Each returns the function that changes it back."""

import contextlib
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

Undo = Callable[[], None]


def assign(table: MutableMapping[Any, Any], key: Any, value: Any) -> Undo:
    was_there, previous = key in table, table.get(key)
    table[key] = value

    def undo() -> None:
        if table.get(key) is not value:  # another library has replaced the value since: keep it
            return
        if was_there:
            table[key] = previous
        else:
            del table[key]

    return undo


def chain_undos(*steps: Undo) -> Undo:
    def undo() -> None:
        for step in steps:
            step()

    return undo


@contextlib.contextmanager
def patched(owner: Any, **attributes: Any) -> Iterator[None]:
    """Set attributes for a block. Raises AttributeError if torch has removed one from `owner`."""
    with contextlib.ExitStack() as stack:
        for name, value in attributes.items():
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
