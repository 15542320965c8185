"""What the harness cannot ask of eager: bad offsets, derivatives that FBGEMM lacks, and cost."""

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import decomps
from decomps.core.graphs import op_nodes
from decomps.core.tensors import tensors_in
from tests.helpers import HAS_FBGEMM, assert_same_step, compiled, leftovers

pytestmark = pytest.mark.skipif(not HAS_FBGEMM, reason="no FBGEMM wheel for this torch")
fbgemm, T = torch.ops.fbgemm, torch.tensor

ON_OFFSETS = {
    "pad": lambda x, o: fbgemm.jagged_to_padded_dense(x, [o], [3]),
    "strip": lambda x, o: fbgemm.dense_to_jagged(x.expand(2, 5, 2), [o], 5)[0],
    "mul": lambda x, o: fbgemm.jagged_dense_elementwise_mul(x, [o], x.expand(2, 5, 2))[0],
    "softmax": lambda x, o: fbgemm.jagged_softmax(x, o, 9)[0],
    "dense_bmm": lambda x, o: fbgemm.jagged_dense_bmm(x, o, x[:4].view(2, 2, 2), 9)[0],
    "jagged_bmm": lambda x, o: fbgemm.jagged_jagged_bmm(x, x, o, 9),
    "vec_mul": lambda x, o: fbgemm.batched_dense_vec_jagged_2d_mul(x[:2], x, o),
    "sum": lambda x, o: fbgemm.segment_sum_csr(2, o, x.flatten()),
}


@pytest.mark.parametrize("step", ON_OFFSETS.values(), ids=ON_OFFSETS)
def test_bad_offsets_raise_at_run_time(step):
    run, _ = compiled(step)
    x = torch.randn(5, 2)
    torch.testing.assert_close(run(x, T([0, 2, 5])), step(x, T([0, 2, 5])))
    for offsets in ([0, 6, 5], [0, 2, 6], [-1, 2, 5]):
        with pytest.raises(RuntimeError, match=r"fbgemm\..*: (offsets|csr_seg) must"):
            run(x, T(offsets))


@pytest.mark.parametrize("index", [-1, 2])
def test_an_index_out_of_range_raises(index):
    lengths, values = T([2, 3]), torch.randn(5, 2)
    for step in (
        lambda i: fbgemm.jagged_index_select(values, lengths, i),
        lambda i: fbgemm.permute_1D_sparse_data(i, lengths, values[:, 0]),
        lambda i: fbgemm.invert_permute(i),
    ):
        with pytest.raises((RuntimeError, IndexError), match=r"out of (range|bounds)"):
            compiled(step)[0](T([0, index], dtype=torch.int32))


def test_add_keeps_its_gradient():
    def step(x, y):
        return fbgemm.jagged_dense_elementwise_add(x, [offsets], y)

    offsets = T([0, 2, 2, 7])
    run, graphs = compiled(step)
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(7, 3), (3, 4, 1)]]
    assert_same_step(run, step, inputs)
    assert not leftovers(*graphs)


def test_the_row_count_of_a_selection_is_known_only_when_given():
    def rows(device, count):
        lengths = torch.ones(4, dtype=torch.int64, device=device)
        values = torch.empty(4, 3, device=device, requires_grad=True)
        selected = fbgemm.jagged_index_select(values, lengths, lengths[:2], count)[0]
        selected.sum().backward()
        return selected.shape[0]

    assert rows("meta", 10) == 10
    with pytest.raises(RuntimeError, match="depends on data"):
        rows("meta", None)
    with FakeTensorMode(shape_env=ShapeEnv()):
        assert rows("cpu", 10) == 10
        assert isinstance(rows("cpu", None), torch.SymInt)


@pytest.mark.parametrize("name", ["softmax", "dense_bmm", "jagged_bmm"])
def test_memory_follows_the_values_and_not_the_longest_row(name):
    batch, longest = 200, 1000
    offsets = torch.cat([torch.arange(batch), T([batch - 1 + longest])])
    x, y = torch.randn(int(offsets[-1]), 4), torch.randn(batch, 4, 4)
    step = {
        "softmax": lambda x, o, y: fbgemm.jagged_softmax(x, o, longest),
        "dense_bmm": lambda x, o, y: fbgemm.jagged_dense_bmm(x, o, y, longest),
        "jagged_bmm": lambda x, o, y: fbgemm.jagged_jagged_bmm(x, x, o, longest),
    }[name]
    graph = make_fx(step, decomps.table(), tracing_mode="fake")(x, offsets, y)
    sizes = [t.numel() for _, node in op_nodes(graph) for t in tensors_in(node.meta.get("val"))]
    assert max(sizes) < 4 * x.numel() < batch * longest


def test_a_data_dependent_size_needs_no_graph_break_yet_allows_one():
    def step(dense, offsets):
        values = fbgemm.dense_to_jagged(dense, [offsets])[0]
        return values * 2 if values.shape[0] > 3 else values

    run, _ = compiled(step, fullgraph=False)
    assert_same_step(run, step, [torch.randn(2, 4, 3, requires_grad=True), T([0, 2, 5])])


@pytest.mark.parametrize(
    "offsets", [[[0, 2, 5, 7]], [[0, 1, 2, 2], [0, 2, 5, 9]]], ids=["values", "next level"]
)
def test_a_traced_graph_refuses_offsets_that_end_early(offsets):
    multiply = torch.ops.fbgemm.jagged_dense_elementwise_mul_forward
    levels = [torch.tensor(level) for level in offsets]
    inputs = torch.ones(9, 4), levels, torch.ones(3, *[5] * len(levels), 4)
    graph = make_fx(multiply, decomps.table(), tracing_mode="fake")(*inputs)
    for run in (multiply, graph):
        with pytest.raises(RuntimeError, match=r"must match|num_lengths_expected|must end"):
            run(*inputs)
