"""With the wheel, without it, and with a broken one. A mistake here aborts the interpreter."""

import ast
import os

import pytest
import torch

import decomps
from decomps.core import registry
from metas.compat.dispatcher import has_kernel, is_composite
from metas.compat.versions import RELEASE
from tests.helpers import HAS_FBGEMM, leftovers, run_python
from tests.ops.fbgemm import derivatives
from tests.ops.fbgemm.recommender import Recommender, batch, losses

needs_wheel = pytest.mark.skipif(not HAS_FBGEMM, reason="no FBGEMM wheel for this torch")
NO_WHEEL = "import sys; sys.modules['fbgemm_gpu'] = None\n"


@pytest.mark.slow
@needs_wheel
@pytest.mark.parametrize(
    "order",
    [
        "import fbgemm_gpu, metas, decomps; table = decomps.table()",
        "import metas, fbgemm_gpu, decomps; table = decomps.table()",
        "import decomps; table = decomps.table(); import fbgemm_gpu",
        "import decomps.fbgemm, fbgemm_gpu; table = decomps.table()",
        "import metas; metas.uninstall(); import fbgemm_gpu, decomps; metas.install(); "
        "table = decomps.table()",
    ],
)
def test_any_order_of_imports(order):
    checks = """
import torch
ops, ones = torch.ops.fbgemm, torch.ones(3, dtype=torch.int64, device="meta")
assert ops.jagged_softmax_forward.default in table
assert len(ops.jagged_index_select(ones.float()[:, None], ones, ones, 7)[0]) == 7
assert ops.asynchronous_complete_cumsum(torch.tensor([2, 3])).tolist() == [0, 2, 5]
"""
    assert run_python(order + checks).stderr == ""


@needs_wheel
def test_our_schemas_are_the_wheel_s():
    from decomps.ops.fbgemm import schemas

    for name, schema in zip(schemas.NAMES, schemas.SCHEMAS, strict=True):
        theirs = getattr(torch.ops.fbgemm, name).default._schema
        assert theirs.is_backward_compatible_with(torch._C.parse_schema(f"fbgemm::{schema}")), name
    ours = {op._opname for op in registry.entries() if op.namespace == "fbgemm"}
    assert ours == set(schemas.NAMES)


@pytest.mark.slow
@needs_wheel
def test_a_recommender_trains_on_our_kernels_alone():
    code = """
import decomps.fbgemm
from tests.ops.fbgemm.recommender import Recommender, losses
from tests.helpers import compiled, leftovers
eager, double, traced = Recommender(), Recommender().double(), Recommender()
run, graphs = compiled(traced)
print([losses(eager, eager), losses(double, double), losses(traced, run)])
assert not leftovers(*graphs)
"""
    model = Recommender()
    expected = losses(model, model)
    assert expected == sorted(expected, reverse=True)
    for history in ast.literal_eval(run_python(NO_WHEEL + code).stdout):
        assert history == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_gradcheck_through_our_kernels():
    assert (
        run_python(
            NO_WHEEL + "from tests.ops.fbgemm import derivatives; derivatives.gradcheck_all()"
        ).stderr
        == ""
    )


@pytest.mark.slow
def test_the_results_of_our_kernels_may_be_changed_in_place():
    code = """
import torch, decomps.fbgemm
x, offsets = torch.tensor([[1.0], [-2.0], [3.0]], requires_grad=True), [torch.tensor([0, 1, 3])]
padded = torch.ops.fbgemm.jagged_to_padded_dense(x, offsets, [2]).relu_()
torch.ops.fbgemm.dense_to_jagged(padded, offsets)[0].mul_(5).sum().backward()
assert x.grad.flatten().tolist() == [5, 0, 5]
"""
    run_python(NO_WHEEL + code)


@pytest.mark.slow
def test_opcheck_on_our_kernels():
    run_python(NO_WHEEL + "from tests.ops.fbgemm import derivatives; derivatives.opcheck_all()")


@pytest.mark.slow
@needs_wheel
def test_opcheck_on_the_wheel_s_kernels():
    """Only the ops that FBGEMM differentiates: eager is not ours to change."""
    derivatives.opcheck_all(lambda op: has_kernel(op, "Autograd") or is_composite(op))


@pytest.mark.slow
@needs_wheel
def test_a_lowered_program_needs_neither_fbgemm_nor_this_project(tmp_path):
    model, other = Recommender(), batch((1, 4, 0, 5))
    program = decomps.lower(torch.export.export(model, batch()))
    assert not leftovers(program.graph_module)
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save(other, tmp_path / "inputs.pt")
    code = """
        import sys
        sys.modules.update(fbgemm_gpu=None, decomps=None, metas=None)
        import torch
        print(torch.export.load("model.pt2").module()(*torch.load("inputs.pt")).item())
    """
    assert float(run_python(code, cwd=tmp_path).stdout) == pytest.approx(model(*other).item())


@needs_wheel
def test_an_op_that_cannot_be_lowered_is_named():
    class Batched(torch.nn.Module):
        def forward(self, lengths):
            return torch.ops.fbgemm.asynchronous_batched_complete_cumsum(lengths)

    program = torch.export.export(Batched(), (torch.ones(2, 3, dtype=torch.int64),))
    with pytest.warns(decomps.LeftoverWarning, match=r"batched_complete_cumsum.default \(no entry"):
        decomps.lower(program)


@pytest.mark.slow
def test_a_broken_wheel_gets_one_warning(tmp_path):
    (tmp_path / "fbgemm_gpu.py").write_text("raise OSError('undefined symbol: _ZN2at')")
    code = """
        import torch, decomps, decomps.fbgemm
        decomps.table()
        assert torch.ops.aten._pdist_backward.default in decomps.table()
    """
    stderr = run_python(code, env={**os.environ, "PYTHONPATH": str(tmp_path)}).stderr
    assert stderr.count("Warning") == 1
    assert "undefined symbol: _ZN2at" in stderr
    assert f"fbgemm-gpu-cpu 1.{RELEASE[1] - 5}" in stderr
