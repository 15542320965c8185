"""Every entry, traced for CUDA. Its graph stays on that device, and gives the CPU's values."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import decomps
from decomps.core import registry
from decomps.core.graphs import op_nodes
from decomps.core.options import is_core
from decomps.core.tensors import tensors_in
from decomps.verify.calls import Call
from tests.cuda.archives import exported_for_cuda, save_as_on_a_gpu
from tests.cuda.calls import host_places, outputs_on_cuda, traced_for_cuda
from tests.cuda.fakes import for_the_cpu
from tests.graphs import table_for
from tests.helpers import Function
from tests.sampling import Maker, valid_calls

pytestmark = pytest.mark.slow

aten = torch.ops.aten
OPS = sorted(registry.entries(), key=str)


def devices_of(module):
    values = [node.meta.get("val") for _, node in op_nodes(module)]
    return {t.device.type for t in tensors_in(values) if t.ndim}


def forms(values):
    return [(t.device.type, t.dtype, t.ndim) for t in tensors_in(values)]


def results_of(module):
    return [node.meta["val"] for node in module.graph.output_node().all_input_nodes]


@pytest.mark.parametrize("op", OPS, ids=str)
def test_the_graph_stays_on_cuda(op):
    """Also where every 0-D argument is left on the CPU."""
    call = valid_calls(op, Maker())[0]
    if op._opname.startswith("_scaled_mm"):  # CUDA wants multiples of 16
        left, right, *scales = call.tensors
        call = call.with_tensors([left.new_empty(16, 16), right.new_empty(16, 16).T, *scales])
    scalars = [i for i, t in enumerate(call.tensors) if not t.ndim]
    for on_host in dict.fromkeys([(), tuple(scalars) if len(scalars) < len(call.tensors) else ()]):
        if isinstance(wanted := outputs_on_cuda(call, on_host), Exception):
            assert on_host, wanted
            continue
        module = traced_for_cuda(call, table_for(op), on_host)
        assert all(is_core(each) for each, _ in op_nodes(module))
        assert set(forms(results_of(module))) == set(forms(wanted))
        if not host_places(call) and all(t.is_cuda for t in wanted):
            assert devices_of(module) <= {"cuda"}


CORE_ON_CUDA = ("avg_pool3d", "_softmax", "_log_softmax")
"""Left whole, these would need a kernel that the CPU lacks."""


def on_cuda(function, *tensors):
    """What the graph for CUDA gives, when it runs on the CPU."""
    module = traced_for_cuda(Call(function, tensors, {}), decomps.table(lower=CORE_ON_CUDA))
    assert all(is_core(op) for op, _ in op_nodes(module))
    return for_the_cpu(module)(*tensors)


m = Maker()
ONLY_CUDA_HAS_16_BITS = {
    "antialias": (
        lambda x: F.interpolate(x, (3, 4), mode="bilinear", antialias=True),
        m(1, 2, 7, 9),
    ),
    "avg_pool3d": (lambda x: F.avg_pool3d(x, 2), m(1, 2, 4, 4, 4)),
    "softmax": (lambda x: aten._softmax(x, 1, x.dtype == torch.half), m(3, 5)),
    "log_softmax": (lambda x: aten._log_softmax(x, 1, x.dtype == torch.half), m(3, 5)),
    "rms_norm": (lambda x: F.rms_norm(x, [5], x[0]), m(3, 5)),
    "multi_margin": (lambda x: F.multi_margin_loss(x, x.argmin(1)), m(3, 5)),
}


@pytest.mark.parametrize("name", ONLY_CUDA_HAS_16_BITS)
def test_16_bits_are_computed_in_float32_and_rounded_once(name):
    function, x = ONLY_CUDA_HAS_16_BITS[name]
    got = on_cuda(function, x.half())
    assert got.dtype == (torch.float32 if "softmax" in name else torch.half)
    assert_close(got, function(x.half().float()).to(got.dtype))


@pytest.mark.parametrize("name", ONLY_CUDA_HAS_16_BITS)
def test_a_program_with_16_bits_runs_on_the_cpu(name, tmp_path):
    function, x = ONLY_CUDA_HAS_16_BITS[name]
    program = exported_for_cuda(Function(function), (x.half(),))
    got = decomps.load(save_as_on_a_gpu(program, tmp_path / "model.pt2")).module()(x.half())
    assert_close(got, on_cuda(function, x.half()))
