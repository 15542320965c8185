"""With torchvision imported early, late or never, and with one that does not load."""

import os
import subprocess
import sys

import pytest
import torch

from tests.helpers import ROOT, exported, run_python, stock_torch
from tests.ops.torchvision import needs_torchvision, ops, random_rois

pytestmark = pytest.mark.slow


def test_only_the_user_imports_torchvision(tmp_path):
    (tmp_path / "torchvision.py").write_text("print('imported'); raise OSError('undefined symbol')")
    code = """
        import torch, decomps
        before = decomps.table()
        print("table")
        try:
            import torchvision
        except OSError as error:
            print(error)
        assert decomps.table().keys() == before.keys()
    """
    done = run_python(code, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert (done.stdout, done.stderr) == ("table\nimported\nundefined symbol\n", "")


@needs_torchvision
@pytest.mark.parametrize(
    "order",
    [
        "import torchvision, decomps; decomps.install()",
        "import decomps; decomps.table(); decomps.install(); import torchvision",
    ],
)
def test_any_order_of_imports(order):
    checks = """
import metas, torch
op = torch.ops.torchvision.roi_pool.default
assert op in torch._decomp.get_decompositions([op]) and op in decomps.table()
assert [row.state for row in metas.status() if row.op == str(op)] == ["installed"]
"""
    # On 2.14, `install` makes torch warn of its own use of `torch.jit.script`.
    assert "torchvision" not in run_python(order + checks).stderr


@needs_torchvision
def test_torchvision_gets_its_own_metas_back():
    x, rois = torch.empty(1, 4, 5, 5, device="meta"), torch.empty(3, 5, device="meta")
    with pytest.raises(RuntimeError, match="input must be 4-D"):
        ops.roi_align(x[0], rois, 2)
    with stock_torch():
        assert ops.roi_align(x[0], rois, 2).shape == (3, 5, 2, 2)
        assert exported(lambda b, s: ops.nms(b, s, 0.5), torch.rand(3, 4), torch.rand(3))


@needs_torchvision
def test_the_command_line_lowers_a_file_to_one_that_needs_only_torch(tmp_path):
    inputs = (torch.randn(1, 2, 6, 6), random_rois(4, 1, 6))
    torch.export.save(exported(lambda x, r: ops.roi_align(x, r, 2), *inputs), tmp_path / "in.pt2")
    torch.save(inputs, tmp_path / "inputs.pt")
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    lower = [sys.executable, "-m", "decomps", "lower", "in.pt2", "-o", "out.pt2"]
    subprocess.run(lower, check=True, cwd=tmp_path, env=env)
    code = """
        import sys
        sys.modules.update(torchvision=None, decomps=None, metas=None)
        import torch
        torch.save(torch.export.load("out.pt2").module()(*torch.load("inputs.pt")), "result.pt")
    """
    run_python(code, cwd=tmp_path)
    torch.testing.assert_close(torch.load(tmp_path / "result.pt"), ops.roi_align(*inputs, 2))
