"""The products that leave MKL on AMD's processors, here on any processor."""

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.utils import run_and_get_code

from decomps.inductor.codegen.lowerings import matmul
from decomps.inductor.tuning import timing
from decomps.inductor.tuning.workloads import leaf

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN"),
]


@pytest.fixture(autouse=True)
def _as_on_amd(monkeypatch):
    monkeypatch.setattr(matmul, "is_mkl_slow", lambda: True)


def trained(step, inputs, **settings):
    """The code of both passes, once its results are those of float64."""
    run = torch.compile(step, backend="decomps", fullgraph=True, **settings)
    results, codes = run_and_get_code(timing.train, run, inputs)
    expected = timing.train(step, [t.detach().double().requires_grad_() for t in inputs])
    timing.assert_agree([t.double() for t in results], expected, share=1e-5)
    return "".join(codes)


def layers(x, first, bias, second):
    hidden = F.linear(x, first, bias).tanh()
    return (torch.addmm(x, hidden, second) - bias[:1].expand(x.shape) @ first.mT @ second).std()


def layer_inputs(rows):
    return [leaf(rows, 70), leaf(150, 70), leaf(150), leaf(150, 70)]


@pytest.mark.parametrize(("rows", "dynamic"), [(601, False), (7001, True)])
def test_large_products_in_every_layout(rows, dynamic):
    code = trained(layers, layer_inputs(rows), dynamic=dynamic)
    assert "_linear_pointwise" in code
    assert "extern_kernels.mm" not in code


def test_slices_and_factors():
    def step(x, y):
        product = x[1:, 3::2] @ y[:200, 5:]
        return torch.addmm(product, x[1:, :200], y[1:201, 5:], beta=2, alpha=-3).std()

    assert "_linear_pointwise" in trained(step, [leaf(300, 403), leaf(210, 100)])


def test_many_tiny_products():
    code = trained(lambda x: (x @ x.mT).square().mean(), [leaf(200, 9, 32)])
    assert "extern_kernels.bmm" not in code
    assert "tmp_acc0_vec_arr" not in code.partition("for(int64_t x3")[0]  # threads for each sum


def test_the_user_can_keep_mkl():
    kept = trained(layers, layer_inputs(601), options={"keep": ["mm", "addmm"]})
    torch._dynamo.reset()
    with torch.backends.mkldnn.flags(enabled=False):
        assert "_linear_pointwise" not in kept + trained(layers, layer_inputs(601))
