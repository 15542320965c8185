"""Formulas that suit Inductor's CPU loops better than the portable ones, which stay as they are.

One that declines leaves the call to the portable formula, if the user asked for that with
`lower`, and to stock Inductor otherwise.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor import config
from torch._ops import OpOverload

from decomps.blocks.data_dependent import outside, raise_if_any
from decomps.blocks.indexing import arange, trailing
from decomps.blocks.jagged import segments_within
from decomps.blocks.segments import require_offsets
from decomps.core import registry
from decomps.core.diagnostics import Declined
from decomps.core.entry import Entry
from decomps.core.formula import Formula
from decomps.inductor import bags, ctc, distance, interpolation, runs
from decomps.inductor.rows import realized, take_rows
from decomps.ops.aten.nn import loss
from metas.checks import INDICES, guard_or_false

aten = torch.ops.aten
_EXACT_INTEGERS = 1 << 24


def nll_loss_backward(grad_output: Tensor, self: Tensor, *options: Any) -> Tensor:
    """The portable formula, with each sample's share computed once and classes as floats."""
    if not guard_or_false(self.ndim > 1 and self.shape[1] <= _EXACT_INTEGERS):
        raise Declined("float32 cannot tell the classes apart")
    scores, classes, grad = loss.target_gradients(grad_output, self, *options)
    every_class = trailing(realized(arange(scores.shape[1], self).float()), scores.ndim - 1)
    is_target = realized(classes.float())[:, None] == every_class
    return torch.where(is_target, realized(grad)[:, None], 0).view(self.shape)


def jagged_dense_bmm(x_values: Tensor, x_offsets: Tensor, y: Tensor, max_L: int) -> Tensor:
    """Each value times its row's matrix, in one loop. Tiles for `bmm` would be stored."""
    segment, _, batch = segments_within(x_offsets, x_values.shape[0], max_L)
    y = y if y.is_contiguous() else realized(y, x_values)
    products = (x_values[:, :, None] * take_rows(y, segment)).sum(1)
    return torch.where((segment < batch)[:, None], products, 0)


def jagged_jagged_bmm(x_values: Tensor, y_values: Tensor, x_offsets: Tensor, max_L: int) -> Tensor:
    """The sum of the outer products of each row's pairs of values."""
    require_offsets("offsets", x_offsets, x_values.shape[0])
    return runs.outer_sums(x_values, y_values, *runs.bounds_of(x_offsets, x_values.shape[0], max_L))


def index_put(
    self: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    """The backward of a gather of whole rows, as a gather."""
    index = indices[0] if len(indices) == 1 else None
    if not accumulate or index is None or index.dtype not in INDICES or index.ndim == 0:
        raise Declined("only sums of whole rows have a form for Inductor")
    size, shape = self.shape[0], (*index.shape, *self.shape[1:])
    if values.ndim > len(shape) or not runs.is_worth_sorting(size, index.numel(), self):
        raise Declined("sorting these rows would cost more than adding them one by one")
    rows, index = values.expand(shape).flatten(0, index.ndim - 1), index.flatten().long()
    raise_if_any(outside(index + size, 2 * size), "index out of bounds")
    keys = torch.where(index < 0, index + size, index)
    return self + runs.add_sorted(size, keys, rows, self.dtype)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "aten._cdist_backward": distance.cdist_backward,
    "aten._ctc_loss": ctc.ctc_loss,
    "aten._ctc_loss_backward": ctc.ctc_loss_backward,
    "aten._embedding_bag_backward": bags.embedding_bag_backward,
    "aten._pdist_backward": distance.pdist_backward,
    "aten.embedding_dense_backward": bags.embedding_dense_backward,
    "aten.grid_sampler_2d": interpolation.grid_sampler,
    "aten.grid_sampler_2d_backward": interpolation.grid_sampler_backward,
    "aten.grid_sampler_3d": interpolation.grid_sampler,
    "aten.grid_sampler_3d_backward": interpolation.grid_sampler_backward,
    "aten.index_put": index_put,
    "aten.nll_loss_backward": nll_loss_backward,
    "fbgemm.jagged_dense_bmm_forward": jagged_dense_bmm,
    "fbgemm.jagged_jagged_bmm_forward": jagged_jagged_bmm,
}
_SUM_IN_FLOAT32 = (bags.embedding_bag_backward, bags.embedding_dense_backward, jagged_jagged_bmm)
"""Their loop does so whatever it reads, and rounds each sum as it stores it.

Not `jagged_dense_bmm`: its scores often go into a softmax, which magnifies their rounding.
"""


def serves(tensors: Sequence[Tensor]) -> bool:
    """These forms, and the ops in `rows`, rely on our scheduling of Inductor's C++ loops."""
    return config.cpu_backend == "cpp" and all(t.device.type == "cpu" for t in tensors)


def entry(op: OpOverload) -> Entry | None:
    """The portable entry, with its checks and layouts, around the tuned formula."""
    if (formula := _FORMULAS.get(str(op.overloadpacket))) is None:
        return None
    portable = registry.entries()[op].function
    if not isinstance(portable, Formula):  # it does not fit this torch, so neither does this one
        return None
    upcast = portable.upcast and formula not in _SUM_IN_FLOAT32
    return Entry(op, dataclasses.replace(portable, func=formula, upcast=upcast))
