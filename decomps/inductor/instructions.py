"""How our loops check, load, store and take exponentials."""

from collections.abc import Callable
from typing import Any

import torch
from torch._inductor.codegen import cpp
from torch._inductor.codegen.cpp_utils import cexpr_index
from torch._inductor.cpu_vec_isa import VecAVX2, VecAVX512, pick_vec_isa
from torch._inductor.utils import IndentedBuffer
from torch._inductor.virtualized import OpsWrapper, V

from decomps.inductor import series
from decomps.inductor.nodes import is_over_runs

SERIES = ("erf", "exp", "expm1", "sigmoid", "tanh")
_PREFIXES = {128: "_mm", 256: "_mm256", 512: "_mm512"}
_SCALINGS = {
    512: "return decltype(x)(_mm512_scalef_ps(x, n));",
    # In two steps, as 2^n may be no float although x 2^n is one.
    256: "auto power = [](auto k) { return decltype(x)(_mm256_castsi256_ps(_mm256_slli_epi32("
    "_mm256_add_epi32(k, _mm256_set1_epi32(127)), 23))); }; "
    "auto k = _mm256_cvtps_epi32(n), half = _mm256_srai_epi32(k, 1); "
    "return x * power(half) * power(_mm256_sub_epi32(k, half));",
}


def _scale(x: Any, n: Any) -> Any:
    kernel, (x, n) = V.kernel, OpsWrapper._unwrap((x, n))
    x = x if x.is_vec else kernel.broadcast(x)
    one = f"[](auto x, auto n) {{ {_SCALINGS[pick_vec_isa().bit_width()]} }}"
    is_one = kernel._get_num_vectors(torch.float32) == 1
    call = f"{one}({x}, {n})" if is_one else f"{x}.binary_op({n}, {one})"
    result = kernel.cse.generate(kernel.compute, call, dtype=torch.float32)
    result.update_on_args("mul", (x, n), {})
    return OpsWrapper._wrap(result)


def _for_float_vectors(ours: Callable[..., Any], stock: Callable[..., Any]) -> Callable[..., Any]:
    def function(x: Any) -> Any:
        if not (getattr(x, "is_vec", False) and x.dtype == torch.float32):
            return stock(x)
        return OpsWrapper._unwrap(ours(OpsWrapper._wrap(x), _scale))

    return function


class _Functions(cpp.CppVecOverrides):
    """In line, since a call of the library's spills every register."""

    def __init__(self) -> None:
        super().__init__()
        if isinstance(pick_vec_isa(), VecAVX2 | VecAVX512):
            for name in SERIES:
                setattr(self, name, _for_float_vectors(getattr(series, name), getattr(self, name)))


class ScalarLoop(cpp.CppKernel):
    def indirect_assert(self, var: Any, lower: Any, upper: Any, mask: Any = None) -> Any:
        """Inductor excuses an index by `~mask`, and in C++ that is true for both bools."""
        return super().indirect_assert(var, lower, upper, f"-int({mask})" if mask else None)

    def need_use_acc_helper(self, *args: Any) -> Any:
        """Inductor would sum each run in cascades, as if it were as long as all of them."""
        return not is_over_runs(self.current_node) and super().need_use_acc_helper(*args)


class VectorLoop(cpp.CppVecKernel, ScalarLoop):
    overrides: Any = _Functions

    def _short_bits(self, dtype: torch.dtype) -> tuple[int, int] | None:
        """The bits of a row and of a vector, if x86 has a shorter vector that the row fills.

        Adding rows of 8 floats in place takes a quarter of the time that it takes under a mask.
        """
        isa, floats = pick_vec_isa(), self.num_elems
        if not isinstance(isa, VecAVX2 | VecAVX512) or dtype != torch.float32:
            return None
        is_short = floats in (4, 8) and floats < self.tiling_factor == isa.nelements()
        return (32 * int(floats), isa.bit_width()) if is_short else None

    def _get_vec_load_line(self, var: str, index: Any, dtype: Any, load_mask: Any = None) -> Any:
        # Under a mask that is one value for the whole vector, the load is in a branch already.
        if load_mask is not None and load_mask.is_vec:
            return super()._get_vec_load_line(var, index, dtype, load_mask)
        if not (bits := self._short_bits(dtype)):
            return super()._get_vec_load_line(var, index, dtype)
        short, whole = bits
        row = f"{_PREFIXES[short]}_loadu_ps({var} + {cexpr_index(index)})"
        return f"at::vec::Vectorized<float>({_PREFIXES[whole]}_zextps{short}_ps{whole}({row}))"

    def _get_store_line(
        self, value: Any, var: str, index: Any, dtype: Any, accu_store: bool = False
    ) -> Any:
        is_row = self._try_get_const_stride(index, self.itervars[self.tiling_idx]) == 1
        if not (is_row and (bits := self._short_bits(dtype))):
            return super()._get_store_line(value, var, index, dtype, accu_store)
        short, whole = bits
        if accu_store:
            value = f"{value} + {self._get_vec_load_line(var, index, dtype)}"
        row = f"{_PREFIXES[whole]}_castps{whole}_ps{short}(at::vec::Vectorized<float>({value}))"
        code = IndentedBuffer()
        code.writeline(f"{_PREFIXES[short]}_storeu_ps({var} + {cexpr_index(index)}, {row});")
        return code


class TileLoop(cpp.CppTile2DKernel, VectorLoop):
    """Inductor expects its tile kernel to be a kind of its vector kernel."""
