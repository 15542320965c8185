"""Comparison of decompositions and runtimes with eager, for this project's tests and for yours."""

from decomps.testing.conformance import assert_runtime_conforms
from decomps.testing.harness import Harness, assert_matches_eager
from decomps.verify.entries import assert_entry_matches_kernel

__all__ = [
    "Harness",
    "assert_entry_matches_kernel",
    "assert_matches_eager",
    "assert_runtime_conforms",
]
