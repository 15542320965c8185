"""Showing the progress of a long job."""

import contextlib
import sys
import time
from collections.abc import Iterator

from decomps.checking.text import printable


@contextlib.contextmanager
def stage(text: str) -> Iterator[None]:
    """Tells on standard error what is going on, and then how long it took."""
    print(f"{printable(text)} ... ", end="", file=sys.stderr, flush=True)
    start = time.monotonic()
    try:
        yield
    finally:
        print(f"{time.monotonic() - start:.1f} s", file=sys.stderr)
