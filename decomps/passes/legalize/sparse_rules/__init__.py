"""What each op does to a sparse tensor, in dense ops whose cost grows with the entries only.

A rule has the name of its ATen op, which is also that of the Python function, and takes the
arguments of either. Autograd differentiates the rules as they stand.
"""

from decomps.passes.legalize.sparse_rules import conversions, elementwise, products  # noqa: F401
from decomps.passes.legalize.sparse_rules.registry import CONSTRUCTORS, NEEDS_MERGED, apply_rule

__all__ = ["CONSTRUCTORS", "NEEDS_MERGED", "apply_rule"]
