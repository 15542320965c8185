"""How our vector loops load, store and take exponentials."""

from collections.abc import Callable
from typing import Any

import torch
from torch._inductor.codegen import cpp
from torch._inductor.codegen.cpp_utils import cexpr_index
from torch._inductor.cpu_vec_isa import VecAVX2, VecAVX512, pick_vec_isa
from torch._inductor.utils import IndentedBuffer
from torch._inductor.virtualized import OpsWrapper, V

from decomps.inductor import series

_PREFIXES = {128: "_mm", 256: "_mm256", 512: "_mm512"}


def _scale(x: Any, n: Any) -> Any:
    kernel, (x, n) = V.kernel, OpsWrapper._unwrap((x, n))
    x = x if x.is_vec else kernel.broadcast(x)
    one = "[](auto x, auto n) { return decltype(x)(_mm512_scalef_ps(x, n)); }"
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
        if isinstance(pick_vec_isa(), VecAVX512):
            for ours in (series.exp, series.sigmoid, series.tanh):
                name = ours.__name__
                setattr(self, name, _for_float_vectors(ours, getattr(self, name)))


class VectorLoop(cpp.CppVecKernel):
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
