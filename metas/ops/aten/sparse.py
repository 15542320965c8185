"""The results of ops on fake sparse tensors, without which export stops at them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from metas import checks
from metas.checks import Size
from metas.compat.sparse import fake_sparse
from metas.outputs import unbacked_size
from metas.registry import composite, fake_rule

aten = torch.ops.aten
COO, CSR, CSC = _LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc)


def _is_supported(x: Any) -> bool:
    if not isinstance(x, Tensor) or x.layout not in _LAYOUTS:
        return False
    return x.layout == COO or x.ndim - x.dense_dim() == 2


def _has_sparse(*args: Any, **kwargs: Any) -> bool:
    return any(map(_is_supported, tree_leaves((args, kwargs))))


def _dense(x: Tensor) -> Tensor:
    return x if x.layout == torch.strided else torch.empty(x.shape, dtype=x.dtype, device=x.device)


def _as_if_dense(op: Any, *args: Any, **kwargs: Any) -> Tensor:
    args, kwargs = tree_map_only(Tensor, _dense, (args, kwargs))
    return op(*args, **kwargs)


def _like(x: Tensor, dense: Tensor) -> Tensor:
    return fake_sparse(dense, dense.shape, x.layout, dense.ndim - x.dense_dim())


@fake_rule("aten.mm.default", "aten.addmm.default", "aten.bmm.default", when=_has_sparse)
@fake_rule("aten.mv.default", "aten.addmv.default", "aten._sparse_addmm.default", when=_has_sparse)
@fake_rule("aten._sparse_sparse_matmul.default", when=_has_sparse)
def product(*args: Any, **kwargs: Any) -> Tensor:
    """The result is sparse only if every operand is."""
    plain = {aten._sparse_addmm.default: aten.addmm, aten._sparse_sparse_matmul.default: aten.mm}
    result = _as_if_dense(plain.get(checks.current_op(), checks.current_op()), *args, **kwargs)
    return _like(args[0], result) if all(map(_is_supported, args)) else result


@fake_rule("aten._sparse_mm_reduce_impl.default", when=_has_sparse)
def reduced_product(self: Tensor, other: Tensor, reduce: str) -> tuple[Tensor, Tensor]:
    result = _as_if_dense(aten.mm, self, other)
    return result, result.new_empty(result.shape, dtype=torch.int64)


@fake_rule("aten.add.Tensor", "aten.sub.Tensor", when=_has_sparse)
def add(self: Tensor, other: Tensor, *, alpha: Any = 1) -> Tensor:
    result = _as_if_dense(aten.add, self, other)
    return _like(self, result) if _is_supported(self) and _is_supported(other) else _dense(result)


@fake_rule("aten.mul.Tensor", "aten.div.Tensor", "aten.pow.Tensor_Scalar", when=_has_sparse)
@fake_rule("aten.neg.default", "aten.abs.default", "aten.relu.default", when=_has_sparse)
@fake_rule("aten.sqrt.default", "aten.tanh.default", when=_has_sparse)
def elementwise(*args: Any) -> Tensor:
    return _like(next(filter(_is_supported, args)), _as_if_dense(checks.current_op(), *args))


@fake_rule("aten._sparse_softmax.default", "aten._sparse_log_softmax.default", when=_has_sparse)
@fake_rule("aten.sparse_sampled_addmm.default", "aten._coalesce.default", when=_has_sparse)
def same_sparsity(self: Tensor, *_args: Any, **_kwargs: Any) -> Tensor:
    return _like(self, self)


@fake_rule("aten.sparse_mask.default", when=_has_sparse)
def sparse_mask(self: Tensor, mask: Tensor) -> Tensor:
    return _like(mask, self)


@fake_rule("aten._to_dense.default", when=_has_sparse)
def to_dense(self: Tensor, dtype: torch.dtype | None = None, masked_grad: Any = None) -> Tensor:
    return _dense(self)


@fake_rule("aten.sum.default", when=_has_sparse)
def total(self: Tensor, *, dtype: torch.dtype | None = None) -> Tensor:
    return _dense(self).sum(dtype=dtype)


@fake_rule("aten.sum.dim_IntList", when=_has_sparse)
def sums(self: Tensor, dim: list[int], keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    result = _dense(self).sum(dim, keepdim, dtype=dtype)
    reduced = set() if keepdim else {each % self.ndim for each in dim or range(self.ndim)}
    return fake_sparse(
        result, result.shape, self.layout, len(set(range(self.sparse_dim())) - reduced)
    )


@fake_rule("aten._sparse_sum.dim", when=_has_sparse)
def sparse_sums(self: Tensor, dim: list[int]) -> Tensor:
    result = sums(self, dim)
    return result if result.sparse_dim() else _dense(result)


def _is_matrix(offsets: Tensor, *_args: Any, layout: Any = None, **_kwargs: Any) -> bool:
    return offsets.ndim == 1 and layout in (CSR, CSC)


@fake_rule("aten.sparse_compressed_tensor.comp_plain_value_size", when=_is_matrix)
def compressed(
    offsets: Tensor, plain: Tensor, values: Tensor, size: Sequence[Size], **options: Any
) -> Tensor:
    return fake_sparse(values, size, options["layout"], 2)


def _has_no_blocks(self: Tensor, *_args: Any, layout: Any = None, **_kwargs: Any) -> bool:
    return layout in (None, *_LAYOUTS) and self.layout in (torch.strided, *_LAYOUTS)


@fake_rule("aten._to_sparse.default", "aten._to_sparse.sparse_dim", when=_has_no_blocks)
def to_sparse(self: Tensor, sparse_dim: int | None = None, **options: Any) -> Tensor:
    dense_dims = self.dense_dim() if _is_supported(self) else options.get("dense_dim") or 0
    dims = self.ndim - dense_dims if sparse_dim is None else sparse_dim
    layout = options.get("layout") or COO
    checks.require(layout == COO or dims == 2, "a batch of {} matrices cannot be traced", layout)
    return fake_sparse(self, self.shape, layout, dims)


@fake_rule("aten._to_sparse_csr.default", "aten._to_sparse_csc.default", when=_has_no_blocks)
def to_compressed(self: Tensor, dense_dim: int | None = None) -> Tensor:
    layout = CSR if checks.current_op() is aten._to_sparse_csr.default else CSC
    return to_sparse(self, layout=layout, dense_dim=dense_dim)


def _is_exported(self: Tensor) -> bool:
    return torch.compiler.is_exporting() and _is_supported(self)


def _entries(x: Tensor) -> Size:
    """The number of entries, as a symbol. Torch would say 0, which would go into the graph."""
    if "entries" not in vars(x):
        vars(x)["entries"] = unbacked_size("the number of entries")
    return vars(x)["entries"]


@fake_rule("aten.values.default", "aten._values.default", when=_is_exported)
def values(self: Tensor) -> Tensor:
    return _dense(self).new_empty((_entries(self), *self.shape[self.sparse_dim() :]))


@fake_rule("aten.indices.default", "aten._indices.default", when=_is_exported)
def indices(self: Tensor) -> Tensor:
    return _dense(self).new_empty((self.sparse_dim(), _entries(self)), dtype=torch.int64)


@fake_rule("aten.col_indices.default", "aten.row_indices.default", when=_is_exported)
def plain_indices(self: Tensor) -> Tensor:
    return _dense(self).new_empty(_entries(self), dtype=torch.int64)


@fake_rule("aten._nnz.default", when=_is_exported)
def number_of_entries(self: Tensor) -> int:
    raise RuntimeError(checks.message("export cannot tell this number; use `_values().shape[0]`"))


def _is_exported_product(sparse: Tensor, dense: Tensor) -> bool:
    return _is_exported(sparse) and dense.layout == torch.strided and dense.ndim == 2


@composite("aten._sparse_mm.default", when=_is_exported_product, replaces="fixes symbolic sizes")
def sparse_mm(sparse: Tensor, dense: Tensor) -> Tensor:
    start = dense.new_zeros((sparse.shape[0], dense.shape[1]))
    return aten._sparse_addmm(start, sparse, dense, beta=0)


def _is_exported_check(indices: Tensor, *_args: Any, **_kwargs: Any) -> bool:
    is_checked = torch.sparse.check_sparse_tensor_invariants.is_enabled()
    return is_checked and torch.compiler.is_exporting() and indices.ndim == 2


@composite(
    "aten.sparse_coo_tensor.indices_size",
    when=_is_exported_check,
    replaces="with check_invariants, reads the indices of a fake tensor",
)
def coo_tensor(indices: Tensor, values: Tensor, size: Sequence[Size], **options: Any) -> Tensor:
    dims = (indices.shape[0], values.ndim - 1)
    options |= {"dtype": values.dtype, "layout": COO, "device": values.device}
    return aten._sparse_coo_tensor_with_dims_and_tensors(*dims, size, indices, values, **options)
