"""CUDA's ops on the real runtimes, forward and backward."""

import pytest
import torch

import decomps
from tests.helpers import Function, needs
from tests.sampling import Maker, valid_calls

pytestmark = pytest.mark.slow

aten = torch.ops.aten
SAMPLES = {
    aten._flash_attention_forward.default: 2,
    aten._scaled_dot_product_efficient_attention.default: 0,
    aten._cudnn_rnn.default: 0,
    aten._thnn_fused_gru_cell.default: 0,
}


def assert_trains(op, runtime):
    call = valid_calls(op, Maker())[SAMPLES[op]]
    model = Function(lambda *tensors: call(*tensors)[0])
    report = decomps.check(model, tuple(call.tensors), target=runtime, backward=True)
    assert report.ok, report


@needs("onnxruntime")
@pytest.mark.parametrize("op", SAMPLES, ids=str)
def test_on_onnx_runtime(op):
    assert_trains(op, "onnxruntime")


@pytest.mark.parametrize(
    "runtime", [pytest.param(n, marks=needs(n)) for n in ("executorch", "iree")]
)
def test_attention_on_the_other_runtimes(runtime):
    assert_trains(aten._scaled_dot_product_efficient_attention.default, runtime)
