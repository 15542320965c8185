"""Which op has which formula.

A formula that declines leaves the call to the portable formula if the user asked for that with
`lower`, and to stock Inductor otherwise.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

from torch._ops import OpOverload

from decomps.core import registry
from decomps.core.entry import Entry
from decomps.core.formula import Formula
from decomps.inductor.formulas import ctc, distance, embedding, grid_sample, indexing, jagged, loss

_FORMULAS: dict[str, Callable[..., Any]] = {
    "aten._cdist_backward": distance.cdist_backward,
    "aten._ctc_loss": ctc.ctc_loss,
    "aten._ctc_loss_backward": ctc.ctc_loss_backward,
    "aten._embedding_bag_backward": embedding.embedding_bag_backward,
    "aten._pdist_backward": distance.pdist_backward,
    "aten.embedding_dense_backward": embedding.embedding_dense_backward,
    "aten.grid_sampler_2d": grid_sample.grid_sampler,
    "aten.grid_sampler_2d_backward": grid_sample.grid_sampler_backward,
    "aten.grid_sampler_3d": grid_sample.grid_sampler,
    "aten.grid_sampler_3d_backward": grid_sample.grid_sampler_backward,
    "aten.index_put": indexing.index_put,
    "aten.nll_loss_backward": loss.nll_loss_backward,
    "fbgemm.jagged_dense_bmm_forward": jagged.jagged_dense_bmm,
    "fbgemm.jagged_jagged_bmm_forward": jagged.jagged_jagged_bmm,
}
_SUM_IN_FLOAT32 = (
    embedding.embedding_bag_backward,
    embedding.embedding_dense_backward,
    jagged.jagged_jagged_bmm,
)
"""These need no upcast copy of their inputs: their loop rounds each sum only as it stores it.

`jagged_dense_bmm` is left out: its scores often go into a softmax, which magnifies their rounding.
"""


def entry(op: OpOverload) -> Entry | None:
    """The portable entry, with its checks and layouts, around this folder's formula."""
    if (formula := _FORMULAS.get(str(op.overloadpacket))) is None:
        return None
    portable = registry.entries()[op].function
    if not isinstance(portable, Formula):  # the op's schema differs in this torch
        return None
    upcast = portable.upcast and formula not in _SUM_IN_FLOAT32
    return Entry(op, dataclasses.replace(portable, func=formula, upcast=upcast))
