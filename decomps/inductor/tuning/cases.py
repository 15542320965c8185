"""The groups of ops that the policy decides, and the step that measures each."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence

import torch

from decomps.inductor.policy import SCATTER, SHORT_ROW
from decomps.inductor.policy.row import Row
from decomps.inductor.tuning import workloads
from decomps.inductor.tuning.workloads import Workload


@dataclasses.dataclass(frozen=True)
class Case:
    """Ops that are decided together, and a step that uses them."""

    ops: str
    step: Callable[[int, int], Workload]
    when: str = ""
    widths: Sequence[int] = (1, 5, 64)
    has_ours: bool = True
    serial_up_to: float = 0
    """Up to this width, a scatter on one thread does much of the work."""

    def row(self, device: str, dtype: str, width: int = 1, size: int = 1) -> Row:
        """One for the present number of threads, still without figures."""
        setting = (
            self.when,
            device,
            dtype,
            torch.get_num_threads(),
            width > self.serial_up_to,
            width,
            size,
        )
        return Row(tuple(self.ops.split()), *setting, None, None, None, None)


def _jagged(*names: str) -> str:
    return " ".join(f"fbgemm.{name}" for name in names)


def _warp(axes: int, mode: str, number: int, widths: Sequence[int]) -> Case:
    ops = f"aten.grid_sampler_{axes}d aten.grid_sampler_{axes}d_backward"
    step = functools.partial(workloads.warp, axes=axes, mode=mode)
    return Case(ops, step, f"interpolation_mode={number}", widths, has_ours=mode == "bilinear")


_SEGMENTS = "aten.segment_reduce aten._segment_reduce_backward"
CASES = [
    Case(SCATTER, workloads.gather, serial_up_to=math.inf),
    Case(
        _jagged("jagged_to_padded_dense_forward", "jagged_to_padded_dense_backward")
        + " fbgemm.dense_to_jagged_forward",
        workloads.jagged_padding,
    ),
    Case(
        _jagged("jagged_dense_elementwise_mul_forward", "jagged_dense_elementwise_mul_backward")
        + " fbgemm.jagged_dense_elementwise_add_jagged_output",
        workloads.jagged_pointwise,
    ),
    Case(
        _jagged("jagged_index_select_2d_forward_v2", "jagged_index_add_2d_forward_v2"),
        workloads.jagged_select,
        serial_up_to=SHORT_ROW,
    ),
    Case(_jagged("jagged_softmax_forward", "jagged_softmax_backward"), workloads.jagged_softmax),
    Case(
        _jagged("jagged_dense_bmm_forward", "jagged_jagged_bmm_forward"),
        workloads.jagged_products,
        widths=(5, 64),
    ),
    Case(
        _jagged(*(f"batched_dense_vec_jagged_2d_mul_{way}" for way in ("forward", "backward"))),
        workloads.jagged_weighted_sum,
        widths=(5, 64),
    ),
    Case("aten._embedding_bag", workloads.bag, "mode=0|1", (5, 64)),
    Case("aten._embedding_bag_backward", workloads.bag, "mode=0|1"),
    Case("aten._embedding_bag_per_sample_weights_backward", workloads.bag_weights, widths=(5, 64)),
    *(
        Case(
            "aten.embedding aten.embedding_dense_backward",
            functools.partial(workloads.embedding, by_frequency=flag),
            f"scale_grad_by_freq={flag}",
            (5, 64),
        )
        for flag in (False, True)
    ),
    Case(_SEGMENTS, workloads.segments, "reduce=sum|mean"),
    Case(_SEGMENTS, functools.partial(workloads.segments, reduce="max"), "reduce=max|min", (1, 64)),
    Case("aten._pdist_backward", workloads.pdist, "p=2", (3, 64)),
    Case("aten._cdist_backward", workloads.cdist, "p=2", (3, 64)),
    _warp(2, "bilinear", 0, (1, 3, 8, 32)),
    _warp(2, "nearest", 1, (3,)),
    _warp(2, "bicubic", 2, (3,)),
    _warp(3, "bilinear", 0, (1, 4, 16)),
    Case("aten.nll_loss_backward", workloads.cross_entropy, widths=(10, 256)),
    Case("aten._ctc_loss aten._ctc_loss_backward", workloads.ctc, widths=(32, 512)),
]
