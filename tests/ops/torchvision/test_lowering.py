"""Both forms of each entry, with loops and without, beyond what every entry is held to."""

import math

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import decomps
from decomps.core import registry
from decomps.core.tensors import tensors_in
from decomps.testing import Harness
from decomps.testing.modes import Lowered
from tests.graphs import size
from tests.helpers import assert_same_step, compiled, exported, leftovers
from tests.ops.torchvision import needs_torchvision, ops, random_rois
from tests.sampling import Maker, valid_calls

pytestmark = needs_torchvision
NAMES = ["nms", "roi_align", "ps_roi_align", "roi_pool", "ps_roi_pool"]
UNROLL = [None, 1000]


def test_every_op_has_an_entry():
    forward = [*NAMES, "deform_conv2d"]
    wanted = {*forward, *(f"_{name}_backward" for name in forward[1:])}
    assert {op._opname for op in registry.entries() if op.namespace == "torchvision"} == wanted


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("variant", [{}, {"dtype": torch.float64, "sizes": (1, 1, 1, 0, 5)}])
def test_without_loops(name, variant):
    op, harness = (
        getattr(torch.ops.torchvision, name).default,
        Harness(decomps.table(unroll=1000), trace=False),
    )
    assert {harness.check(op, *call.args) for call in valid_calls(op, Maker(**variant))} == {
        "matched"
    }


@pytest.mark.parametrize("unroll", UNROLL)
@pytest.mark.parametrize("name", NAMES[1:])
def test_a_nan_reaches_only_the_bins_that_read_it(name, unroll):
    x, rois = torch.randn(2, 4, 12, 12), random_rois(20, 2, 12)
    x[0, :, 5, 6] = math.nan
    want = getattr(ops, name)(x, rois, 2)
    with Lowered(decomps.table(unroll=unroll)):
        got = getattr(ops, name)(x, rois, 2)
    assert_close(got, want, equal_nan=True)
    assert name == "roi_pool" or 0 < got.isnan().sum() < got.numel() / 2


@pytest.mark.parametrize("name", NAMES[1:])
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ([2, 0, 0, 3, 3], "image index"),
        ([-1, 0, 0, 3, 3], "image index"),
        ([0, 0, math.nan, 3, 3], "finite"),
    ],
)
def test_boxes_that_the_kernel_would_read_out_of_bounds_for_are_refused(name, row, cause):
    with Lowered(decomps.table()), pytest.raises(RuntimeError, match=cause):
        getattr(ops, name)(torch.randn(2, 4, 5, 5), torch.tensor([row]).float(), 2)


@pytest.mark.slow
def test_graphs_stay_small():
    sizes = {str(op): size(op) for op in registry.entries() if op.namespace == "torchvision"}
    assert max(sizes.values()) < 400, sizes


class Counting(TorchDispatchMode):
    """The elements of all results, and of the largest."""

    total = peak = 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result = op(*args, **kwargs or {})
        sizes = [] if op.is_view else [t.numel() for t in tensors_in(result)]
        self.total, self.peak = self.total + sum(sizes), max([self.peak, *sizes])
        return result


@pytest.mark.slow
@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_one_huge_box_does_not_make_every_box_costly(name):
    x, small = torch.randn(1, 32, 100, 100), random_rois(300, 1, 100, longest=14)
    costs = []
    for rois in small, torch.cat([small, torch.tensor([[0.0, 0, 0, 100, 100]])]):
        with Counting() as cost, Lowered(decomps.table()):
            got = getattr(ops, name)(x, rois, 7)
        assert_close(got, getattr(ops, name)(x, rois, 7))
        costs.append(cost.total)
        assert cost.peak < 2 * got.numel()
    assert costs[1] < 1.5 * costs[0]


@pytest.mark.slow
def test_nms_never_holds_all_pairs():
    boxes, scores = random_rois(4000, 1, 200, longest=40)[:, 1:], torch.rand(4000)
    with Counting() as cost, Lowered(decomps.table()):
        got = ops.nms(boxes, scores, 0.3)
    assert torch.equal(got, ops.nms(boxes, scores, 0.3))
    assert cost.peak < 4000**2 / 10


def test_what_needs_a_loop_says_so():
    program = exported(lambda b, s: ops.nms(b, s, 0.5), torch.rand(9, 4), torch.rand(9))
    with pytest.warns(decomps.LeftoverWarning, match="nms.*loop of 9 steps"):
        decomps.lower(program, unroll=8)
    free = ({2: Dim.DYNAMIC}, None)
    program = exported(
        lambda x, r: ops.roi_pool(x, r, 2),
        torch.rand(1, 2, 6, 7),
        random_rois(3, 1, 6),
        dynamic=free,
    )
    with pytest.warns(decomps.LeftoverWarning, match="roi_pool.*no bound"):
        decomps.lower(program, unroll=8)


def select_and_pool(x, rois, scores):
    rois = rois[ops.batched_nms(rois[:, 1:], scores, rois[:, 0].long(), 0.3)]
    return [getattr(ops, name)(x, rois, 2) for name in NAMES[1:]]


@pytest.mark.slow
def test_one_program_serves_every_size():
    def inputs(batch, height, width, boxes):
        return torch.randn(batch, 8, height, width), random_rois(boxes, batch, 9), torch.rand(boxes)

    count = Dim("count", max=1000)
    dynamic = (dict.fromkeys((0, 2, 3), Dim.DYNAMIC), {0: count}, {0: count})
    program = decomps.lower(exported(select_and_pool, *inputs(2, 9, 11, 7), dynamic=dynamic))
    assert not leftovers(program.graph_module)
    for sizes in (3, 14, 6, 300), (2, 5, 17, 1):
        assert_close(program.module()(*(each := inputs(*sizes))), select_and_pool(*each))


@pytest.mark.slow
def test_a_step_compiles_with_a_number_of_boxes_from_data():
    def step(x, rois, scores):
        return torch.cat(select_and_pool(x, rois, scores), 1).sum(0)

    run, graphs = compiled(step)
    inputs = (torch.randn(2, 8, 9, 11, requires_grad=True), random_rois(12, 2, 9), torch.rand(12))
    assert_same_step(run, step, inputs)
    assert not leftovers(*graphs)


def test_autocast_computes_in_float32():
    x, rois = torch.randn(1, 2, 9, 9, dtype=torch.bfloat16), random_rois(5, 1, 9)
    with torch.autocast("cpu"):
        want = ops.roi_align(x, rois, 2, sampling_ratio=2)
        with Lowered(decomps.table()) as mode:
            assert_close(ops.roi_align(x, rois, 2, sampling_ratio=2), want)
    assert {op.namespace for op in mode.executed} == {"aten"}
