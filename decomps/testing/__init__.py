"""Comparison of decompositions with eager, for this project's tests and for yours."""

from decomps.testing import aten_faults, fbgemm_faults, special_faults  # noqa: F401
from decomps.testing.entries import assert_entry_matches_kernel
from decomps.testing.harness import Harness, assert_matches_eager

__all__ = ["Harness", "assert_entry_matches_kernel", "assert_matches_eager"]
