"""A table that outlives the state in which it was made: an import, or `uninstall`."""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import decomps
from tests.helpers import needs, run_python, stock_torch

EARLY = """
import sys, torch, decomps
from torch.fx.experimental.proxy_tensor import make_fx
sys.modules["fbgemm_gpu"] = None
table = decomps.table()
merged, small = {**table}, {(op := torch.ops.aten.silu.default): table[op]}
"""
ROUTES = """
from tests.helpers import compiled, exported, leftovers, assert_same_step
program = exported(step, *inputs)
for each in (table, merged):
    torch._dynamo.reset()
    run, graphs = compiled(step, each)
    assert_same_step(run, step, inputs)
    graphs += [make_fx(step, each)(*inputs), program.run_decompositions(each).module()]
    for graph in graphs[2:]:
        torch.testing.assert_close(graph(*inputs), step(*inputs))
    assert not leftovers(*graphs), leftovers(*graphs)
report = decomps.check(step, inputs, table)
assert report.ok and not report.leftovers, report
assert leftovers(make_fx(step, small)(*inputs))
"""
FBGEMM = """
import decomps.fbgemm
inputs = torch.randn(5, 2, requires_grad=True), torch.tensor([0, 2, 5])
def step(values, offsets):
    return torch.ops.fbgemm.jagged_to_padded_dense(values, [offsets], [3])
"""
EXPERTS = """
import transformers.integrations.moe
inputs = torch.randn(5, 4, requires_grad=True), torch.randn(2, 4, 4), torch.tensor([2, 5]).int()
def step(*tensors):
    return torch.ops.transformers.grouped_mm_fallback(*tensors)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "library",
    [
        pytest.param(FBGEMM, id="fbgemm"),
        pytest.param(EXPERTS, id="transformers", marks=needs("transformers")),
    ],
)
def test_a_table_lowers_the_ops_of_a_library_that_is_imported_later(library):
    run_python(EARLY + library + ROUTES)


@pytest.mark.slow
def test_the_patches_stay_until_the_last_table_is_gone():
    code = """
        import gc, sys, torch, decomps
        from torch._functorch import aot_autograd
        sys.modules["fbgemm_gpu"] = None
        stock = aot_autograd.create_aot_state
        table = dict(decomps.table())
        decomps.uninstall()

        class Model(torch.nn.Module):
            def forward(self, x):
                return (torch.nn.functional.interpolate(x, scale_factor=1.25),)

        x = torch.randn(1, 2, 3, 3)
        graph, _ = aot_autograd.aot_export_module(
            Model(), (x,), trace_joint=False, decompositions=table
        )
        assert torch.equal(graph(x)[0], Model()(x)[0])
        del table, graph
        gc.collect()
        assert aot_autograd.create_aot_state is stock
    """
    run_python(code)


def test_a_table_refuses_to_trace_without_the_metas():
    table = decomps.table()
    with stock_torch(), pytest.raises(RuntimeError, match=r"call metas\.install\(\) first"):
        make_fx(torch.sin, table)(torch.ones(2))
