"""Each pass alone."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import decomps
from decomps import rewrite
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import is_loop
from decomps.passes.legalize.dtypes import dtypes_in
from tests.helpers import compiled, exported, ops_in

aten = torch.ops.aten


def calls(program):
    return [node.target for node in program.graph.nodes if node.op == "call_function"]


def counted(x):
    start = (torch.tensor(0), x)
    return while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x.sin() * i + 1), start)[1]


def scanned(x):
    return scan(lambda total, row: (total + row, total * row), torch.ones(2), x)


@pytest.mark.slow
@pytest.mark.parametrize("function", [counted, scanned, torch.linalg.inv], ids=lambda f: f.__name__)
def test_a_loop_with_a_known_count_is_unrolled(function):
    x = torch.randn(5, 5 if function is torch.linalg.inv else 2)
    program = decomps.lower(exported(function, x))
    assert any(map(is_loop, program.graph.nodes))
    unrolled = rewrite.unroll_loops(program)
    assert not any(map(is_loop, GraphEditor(unrolled).nodes()))
    assert_close(unrolled.module()(x), program.module()(x))
    with pytest.raises(decomps.LoweringError, match="within 2 steps"):
        rewrite.unroll_loops(program, limit=2)


@pytest.mark.slow
def test_a_loop_that_data_ends_is_refused():
    def function(x):
        return while_loop(lambda x: x.sum() < 9, lambda x: (x * 2,), (x,))[0]

    with pytest.raises(decomps.LoweringError, match=r"while_loop.*minimal has no loops"):
        decomps.lower(exported(function, torch.ones(2)), target="minimal")


def test_wide_dtypes_are_replaced_with_a_warning():
    table = nn.Embedding(5, 3, dtype=torch.float64)

    class Model(nn.Sequential):
        def forward(self, ids):
            rows = self[0](ids + torch.arange(2))
            return rows.cumsum(1), rows.argmax(1), ids.masked_fill(ids > 1, 2**63 - 1).min()

    program, ids = torch.export.export(Model(table), (torch.tensor([3, 1]),)), torch.tensor([0, 2])
    with pytest.warns(decomps.TargetWarning) as warned:
        narrow = rewrite.replace_dtypes(program, ["float32", "int32"])
    told = [str(each.message)[:15] for each in warned if each.category is decomps.TargetWarning]
    assert sorted(told) == ["float64 became ", "int64 became in"]
    sums, places, least = program.module()(ids)
    assert_close(narrow.module()(ids.int()), (sums.float(), places.int(), least.int()))
    assert torch.float64 not in dtypes_in(GraphEditor(narrow))
    assert table.weight.dtype == torch.float64


@pytest.mark.filterwarnings("ignore::decomps.TargetWarning")
def test_a_target_without_int64_gets_none():
    def function(x, ids):
        return *x.sort(1), x[ids].argmax(0), (x > 0).sum()

    target = decomps.Target(decomps.find_target("minimal").ops, dtypes=["float32", "int32"])
    x, ids = torch.randn(3, 4), torch.tensor([2, -3])
    lowered = decomps.lower(exported(function, x, ids), target=target)
    assert dtypes_in(GraphEditor(lowered)) == {torch.float32, torch.int32, torch.bool}
    assert_close(lowered.module()(x, ids.int()), function(x, ids), check_dtype=False)
    target = decomps.Target([*target.ops, "argmax"], dtypes=target.dtypes)
    lowered = decomps.lower(exported(torch.argmax, x), target=target)
    assert calls(lowered) == [aten.argmax.default, aten._to_copy.default]


@pytest.mark.parametrize("big", [2**40, torch.tensor([2**40])], ids=["number", "constant"])
def test_a_value_that_does_not_fit_is_refused(big):
    with pytest.raises(decomps.LoweringError, match="not fit int32"):
        rewrite.replace_dtypes(exported(lambda n: n + big, torch.tensor([1])), ["int32"])


def test_checks_are_dropped_and_listed():
    def function(x):
        torch._assert_async((x > 0).all(), "x must be positive")
        return x.log()

    program = rewrite.drop_checks(exported(function, torch.ones(2)))
    assert calls(program) == [aten.log.default]
    assert [each[:18] for each in rewrite.unchecked(program)] == ["x must be positive"]


def test_an_input_s_size_gets_a_bound_and_the_original_keeps_none():
    program = exported(torch.sin, torch.ones(3), dynamic=({0: Dim.DYNAMIC},))
    bounded = rewrite.bound_sizes(program, 9)
    assert [each.upper for each in bounded.range_constraints.values()] == [9]
    assert decomps.lower(program).module()(torch.ones(10)).shape == (10,)
    assert [each.upper for each in rewrite.bound_sizes(program, 20).range_constraints.values()] == [
        20
    ]
    with pytest.raises(ValueError, match="size of 3"):
        rewrite.bound_sizes(program, 2)


def test_simplify_keeps_only_the_work():
    def function(x):
        x.tan()
        return x.sin().clone() * x.sin() + torch.arange(3.0).exp()

    x = torch.randn(3)
    program = rewrite.simplify(exported(function, x))
    assert calls(program) == [aten.sin.default, aten.mul.Tensor, aten.add.Tensor]
    assert_close(program.module()(x), function(x))


def test_simplify_merges_nothing_that_differs():
    def function(x):
        draws = torch.rand(50) != torch.rand(50)
        return draws.any(), 1 / (x * 0.0), 1 / (x * -0.0), x * 2, x * 2.0, x.mT.clone().view(-1), x

    x = torch.tensor([[1, 2], [3, 4]]).mT
    results = rewrite.simplify(exported(function, x)).module()(x)
    assert_close(results, function(x))
    assert results[-1].data_ptr() != x.data_ptr()


def chained(x):
    return x[1:, 1].as_strided((2, 2), (2, 5)).as_strided((3,), (4,), 1) * 2


def test_as_strided_reads_the_storage_behind_a_view():
    x = torch.randn(4, 4)
    lowered = decomps.lower(exported(chained, x), lower="as_strided")
    assert aten.as_strided.default not in ops_in(lowered.graph_module)
    assert_close(lowered.module()(x), chained(x))


def test_a_table_alone_refuses_to_read_behind_a_lowered_view():
    run, _ = compiled(
        lambda x: x.unfold(0, 2, 3).as_strided((4,), (1,)) * 2, decomps.table(lower="as_strided")
    )
    with pytest.raises(Exception, match="use its base"):
        run(torch.randn(8))


def test_a_bare_make_fx_keeps_a_write_through_a_view():
    def function(x):
        x = x.clone()
        x.diagonal().mul_(2)
        return x

    graph = make_fx(function, decomps.table(supported=["clone"]))(torch.ones(3, 3))
    assert_close(graph(torch.ones(3, 3)), 1 + torch.eye(3))
