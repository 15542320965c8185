"""How our loops check, load, store and take exponentials."""

from collections.abc import Callable
from typing import Any

import torch
from torch._inductor.codegen import cpp
from torch._inductor.cpu_vec_isa import VecAVX2, VecAVX512, pick_vec_isa
from torch._inductor.virtualized import OpsWrapper

from decomps.inductor.codegen import inline_math
from decomps.inductor.codegen.node_kinds import is_segment_reduction

SERIES = ("erf", "exp", "expm1", "sigmoid", "tanh")


def _for_float_vectors(ours: Callable[..., Any], stock: Callable[..., Any]) -> Callable[..., Any]:
    def function(x: Any) -> Any:
        if not (getattr(x, "is_vec", False) and x.dtype == torch.float32):
            return stock(x)
        return OpsWrapper._unwrap(ours(OpsWrapper._wrap(x)))

    return function


class _Functions(cpp.CppVecOverrides):
    """In line, since a call of the library's spills every register."""

    def __init__(self) -> None:
        super().__init__()
        if isinstance(pick_vec_isa(), VecAVX2 | VecAVX512):
            for name in SERIES:
                setattr(
                    self, name, _for_float_vectors(getattr(inline_math, name), getattr(self, name))
                )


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
        """Inductor would sum each segment in cascades, as if it were as long as all of them."""
        return not is_segment_reduction(self.current_node) and super().need_use_acc_helper(*args)


class VectorKernel(cpp.CppVecKernel, ScalarKernel):
    overrides: Any = _Functions


class TileKernel(cpp.CppTile2DKernel, VectorKernel):
    """Inductor expects its tile kernel to be a kind of its vector kernel."""
