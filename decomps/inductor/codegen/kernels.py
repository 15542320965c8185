"""Corrections to the code that Inductor generates for the body of a loop."""

from typing import Any

from torch._inductor.codegen import cpp

from decomps.inductor.codegen.node_kinds import is_segment_reduction


class ScalarKernel(cpp.CppKernel):
    checks_bounds = False

    def check_bounds(self, expr: Any, size: Any, lower: bool, upper: bool) -> None:
        self.checks_bounds |= bool(lower or upper)
        super().check_bounds(expr, size, lower, upper)

    def indirect_assert(self, var: Any, lower: Any, upper: Any, mask: Any = None) -> Any:
        """Inductor skips the check where the bitwise complement of `mask` is not zero.

        That holds for both bools, so the check could never fail. A true mask needs all bits set.
        """
        all_bits = cpp.CppOverrides.where(mask, -1, 0) if mask else None
        return super().indirect_assert(var, lower, upper, all_bits)

    def need_use_acc_helper(self, *args: Any) -> Any:
        """Inductor would set up a cascade sum for each segment, as if it held all the rows."""
        return not is_segment_reduction(self.current_node) and super().need_use_acc_helper(*args)


class VectorKernel(cpp.CppVecKernel, ScalarKernel):
    def _get_vec_load_line(self, var: str, index: Any, dtype: Any, load_mask: Any = None) -> Any:
        """Under a scalar mask the load is in a branch already, and need not be masked."""
        is_per_lane = load_mask is not None and load_mask.is_vec
        return super()._get_vec_load_line(var, index, dtype, load_mask if is_per_lane else None)


class TileKernel(cpp.CppTile2DKernel, VectorKernel):
    """Inductor expects its tile kernel to be a subclass of its vector kernel."""
