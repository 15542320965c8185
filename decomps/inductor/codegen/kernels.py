"""Corrections to the code that Inductor generates for the body of a loop."""

from typing import Any

from torch._inductor.codegen import cpp

from decomps.inductor.codegen.node_kinds import is_segment_reduction


class ScalarKernel(cpp.CppKernel):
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
    def indirect_assert(self, var: Any, lower: Any, upper: Any, mask: Any = None) -> Any:
        """Inductor checks a scalar index only if all lanes use it. One lane is enough."""
        if mask is not None and mask.is_vec and not var.is_vec:
            mask = f"!{mask}.all_zero()"
        return super().indirect_assert(var, lower, upper, mask)

    def _get_vec_load_line(self, var: str, index: Any, dtype: Any, load_mask: Any = None) -> Any:
        """Under a scalar mask the load is in a branch already, and need not be masked."""
        is_per_lane = load_mask is not None and load_mask.is_vec
        return super()._get_vec_load_line(var, index, dtype, load_mask if is_per_lane else None)


class TileKernel(cpp.CppTile2DKernel, VectorKernel):
    """Inductor expects its tile kernel to be a subclass of its vector kernel."""
