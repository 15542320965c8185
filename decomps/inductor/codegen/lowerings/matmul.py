"""Dense products on AMD's processors, where torch's MKL leaves AVX-512 unused."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import sympy
import torch
from torch._inductor import config, ir, lowering
from torch._ops import OpOverload
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from decomps.inductor.codegen.lowerings.common import lower_realized, sum_of_terms
from decomps.inductor.codegen.node_kinds import size_hint

aten = torch.ops.aten
Lowering = Callable[..., Any]

_FEWEST_TERMS, _FEWEST_ROWS = 1 << 22, 4
_FEWEST_SYMBOLIC_TERMS = 1 << 26
"""oneDNN takes 0.4 ms to prepare for each new shape."""
_TINY_SIDE, _TINY_TERMS, _MANY_MATRICES = 64, 1 << 13, 128


def is_mkl_slow() -> bool:
    processor = torch.cpu.get_capabilities()
    return (
        "AMD" in processor.get("cpu_name", "")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.backends.mkl.is_available()
    )


def is_wanted() -> bool:
    """Not where the user has turned oneDNN off, or has allowed it to round to 16 bits."""
    onednn: Any = torch.backends.mkldnn
    is_exact = onednn.matmul.fp32_precision in ("none", "ieee")
    return is_mkl_slow() and onednn.is_available() and onednn.enabled and is_exact


def _serves(*tensors: Any) -> bool:
    sizes = [size for tensor in tensors for size in tensor.get_size()]
    is_plain = all(t.get_device().type == "cpu" and t.get_dtype() == torch.float32 for t in tensors)
    return is_plain and not free_unbacked_symbols(sizes)


def _is_large(left: Any, right: Any) -> bool:
    terms = sympy.prod([*left.get_size(), right.get_size()[1]])
    fewest = _FEWEST_TERMS if terms.is_number else _FEWEST_SYMBOLIC_TERMS
    return size_hint(terms) >= fewest and size_hint(left.get_size()[0]) >= _FEWEST_ROWS


def _is_by_columns(matrix: Any) -> bool:
    matrix.realize()
    strides = ir.ExternKernel.realize_input(matrix).get_stride()
    return size_hint(strides[0]) < size_hint(strides[1])


def _transposed(matrix: Any) -> Any:
    return lowering.permute(matrix, [1, 0])


def _by_rows(tensor: Any) -> Any:
    stored = ir.ExternKernel.require_contiguous(tensor)
    return stored if isinstance(stored, ir.TensorBox) else ir.TensorBox(stored)


def _on_onednn(left: Any, right: Any, bias: Any = None) -> Any:
    """The kernel copies `left` unless it is stored by rows, and is slow at that."""
    weight = _by_rows(_transposed(right)) if _is_by_columns(right) else _transposed(_by_rows(right))
    kernel = lowering.fallback_handler(torch.ops.mkldnn._linear_pointwise.default, False)
    return kernel(_by_rows(left), weight, None if bias is None else _by_rows(bias), "none", [], "")


def _mm(left: Any, right: Any, **options: Any) -> Any:
    if options or not (_serves(left, right) and _is_large(left, right)):
        return None
    if _is_by_columns(left) and size_hint(right.get_numel()) < size_hint(left.get_numel()):
        return lower_realized(_transposed(_on_onednn(_transposed(right), _transposed(left))))
    return _on_onednn(left, right)


def _addmm(bias: Any, left: Any, right: Any, **options: Any) -> Any:
    if any(value != 1 for value in options.values()) or not _serves(bias, left, right):
        return None
    if bias.get_size() == right.get_size()[1:] and _is_large(left, right):
        return _on_onednn(left, right, bias)
    product = _mm(left, right)
    return None if product is None else lowering.lowerings[aten.add.Tensor](product, bias)


def _bmm(left: Any, right: Any, **options: Any) -> Any:
    """Many tiny products, as one loop."""
    if options or not _serves(left, right):
        return None
    (batch, rows, depth), width = left.get_size(), right.get_size()[2]
    sides = [size_hint(side) for side in (rows, depth, width)]
    is_tiny = min(sides) > 1 and max(sides) <= _TINY_SIDE and sympy.prod(sides) <= _TINY_TERMS
    if not is_tiny or size_hint(batch) < _MANY_MATRICES:
        return None
    left.realize()
    load_left, load_right = left.make_loader(), _by_rows(right).make_loader()

    def term(at: Any, k: Any) -> Any:
        return load_left([*at[:2], *k]) * load_right([at[0], *k, at[2]])

    return sum_of_terms(left, term, [batch, rows, width], depth)


def _or_else(ours: Lowering, stock: Lowering, *args: Any, **kwargs: Any) -> Any:
    product = ours(*args, **kwargs)
    return stock(*args, **kwargs) if product is None else product


def lowerings(keep: Collection[OpOverload]) -> dict[OpOverload, Lowering]:
    """None where Inductor is to search for a kernel of its own, or to call from C++."""
    is_taken = config.max_autotune or config.max_autotune_gemm or config.cpp_wrapper
    if is_taken or config.cpu_backend != "cpp" or not is_wanted():
        return {}
    ours = {aten.mm.default: _mm, aten.addmm.default: _addmm, aten.bmm.default: _bmm}
    return {
        op: functools.partial(_or_else, function, lowering.lowerings[op])  # type: ignore[arg-type]
        for op, function in ours.items()
        if op not in keep
    }
