"""Products of matrices and vectors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from decomps.blocks.delegating import UNCHECKED, call_torch_decomposition
from decomps.blocks.precision import upcast
from decomps.core.registry import decomposition
from metas import checks
from metas.checks import INEXACT, INTEGERS, require

NUMBERS = (*INEXACT, *INTEGERS)


def _scaled_sum(self: Tensor, product: Tensor, beta: complex, alpha: complex) -> Tensor:
    """beta self + alpha product. As in BLAS, a term whose factor is 0 is not read."""
    require(self.ndim <= product.ndim, "self {} must broadcast to {}", self.shape, product.shape)
    terms = [(product, alpha), (self.expand(product.shape), beta)]
    scaled = [
        t if factor == 1 else t * t.new_full((), factor) for t, factor in terms if factor != 0
    ]  # type: ignore[arg-type]
    return sum(scaled[1:], scaled[0]) if scaled else torch.zeros_like(product)


def _upcast_operands(**tensors: Tensor) -> list[Tensor]:
    checks.same_dtype(**tensors)
    return [upcast(t) for t in tensors.values()]


@decomposition("aten.addmm.default", dtypes=NUMBERS, upcast=False)
def addmm(
    self: Tensor, mat1: Tensor, mat2: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> Tensor:
    """beta self + alpha mat1 mat2."""
    self, mat1, mat2 = _upcast_operands(self=self, mat1=mat1, mat2=mat2)
    return _scaled_sum(self, mat1.mm(mat2), beta, alpha)


@decomposition("aten.addmv", dtypes=NUMBERS, upcast=False)
def addmv(
    self: Tensor, mat: Tensor, vec: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> Tensor:
    """beta self + alpha mat vec."""
    self, mat, vec = _upcast_operands(self=self, mat=mat, vec=vec)
    return _scaled_sum(self, mat.mm(vec[:, None]).squeeze(1), beta, alpha)


@decomposition("aten.addbmm", dtypes=NUMBERS, upcast=False)
def addbmm(
    self: Tensor, batch1: Tensor, batch2: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> Tensor:
    """beta self + alpha sum_i batch1_i batch2_i, as one matrix product."""
    self, batch1, batch2 = _upcast_operands(self=self, batch1=batch1, batch2=batch2)
    return _scaled_sum(
        self, batch1.transpose(0, 1).flatten(1).mm(batch2.flatten(0, 1)), beta, alpha
    )


@decomposition("aten._trilinear", dtypes=NUMBERS, upcast=False)
def trilinear(
    i1: Tensor,
    i2: Tensor,
    i3: Tensor,
    expand1: Sequence[int],
    expand2: Sequence[int],
    expand3: Sequence[int],
    sumdim: Sequence[int],
    unroll_dim: int = 1,
) -> Tensor:
    """The sum over `sumdim` of the product; each operand lacks its `expand` dimensions."""
    rank = i1.ndim + len(expand1)

    def letters(absent: Sequence[int]) -> str:
        return "".join(
            chr(ord("a") + d) for d in range(rank) if d not in {a % rank for a in absent}
        )

    first, second, third, result = map(letters, (expand1, expand2, expand3, sumdim))
    a, b, c = _upcast_operands(i1=i1, i2=i2, i3=i3)
    # Two operands at a time: einsum's search for a contraction path would specialise the sizes.
    between = "".join(sorted(set(first + second) & set(third + result)))
    partial = torch.einsum(f"{first},{second}->{between}", a, b)
    return torch.einsum(f"{between},{third}->{result}", partial, c)


@decomposition("aten.addr.default", replaces="ignores the dtype of self")
def addr(
    self: Tensor, vec1: Tensor, vec2: Tensor, *, beta: complex = 1, alpha: complex = 1
) -> Tensor:
    """beta self + alpha vec1 vec2^T."""
    dtype = torch.promote_types(self.dtype, torch.result_type(vec1, vec2))
    return _scaled_sum(self.to(dtype), vec1.to(dtype)[:, None] * vec2.to(dtype), beta, alpha)


@decomposition("aten.baddbmm.default", upcast=False, replaces=UNCHECKED)
def baddbmm(self: Tensor, batch1: Tensor, batch2: Tensor, **factors: complex) -> Tensor:
    """beta self + alpha batch1 batch2."""
    checks.same_dtype(self=self, batch1=batch1, batch2=batch2)
    product = (*batch1.shape[:2], batch2.shape[2])
    common = checks.broadcast(self=self.shape, product=product)
    require(common == product, "self {} must broadcast to {}", self.shape, product)
    return call_torch_decomposition(self, batch1, batch2, **factors)


@decomposition("aten.linalg_cross", "aten.mv", dtypes=NUMBERS, upcast=False, replaces=UNCHECKED)
def with_same_dtype(self: Tensor, other: Tensor, **options: int) -> Tensor:
    """Torch's entry, for operands of one dtype."""
    checks.same_dtype(self=self, other=other)
    return call_torch_decomposition(self, other, **options)
