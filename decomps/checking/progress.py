"""Showing the progress of a long job."""

import contextlib
import sys
import time
import warnings
from collections.abc import Iterator

from decomps.checking.text import printable


@contextlib.contextmanager
def stage(text: str) -> Iterator[None]:
    """Tells on standard error what is going on, and then how long it took."""
    print(f"{printable(text)} ... ", end="", file=sys.stderr, flush=True)
    start = time.monotonic()
    try:
        with warnings.catch_warnings():
            # Torch 2.13 warns of its own code whenever it copies a program, amid our line.
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning, "copyreg")
            yield
    finally:
        print(f"{time.monotonic() - start:.1f} s", file=sys.stderr)
