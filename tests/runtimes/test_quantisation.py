"""Quantised models on the real runtimes."""

import math

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

import decomps
from tests.exactness import near_ties
from tests.helpers import exported, leftovers, needs
from tests.runtimes.running import RUNTIMES, every_runtime, results_on

pytestmark = pytest.mark.slow
aten, pt2e = torch.ops.aten, torch.ops.quantized_decomposed
E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
EXACTLY = {"rtol": 0, "atol": 0}


def assert_runs(runtime, program, *calls, keep=(), **tolerances):
    """Gives the lowered program."""
    lowered = decomps.lower(program, keep, target=runtime)
    for inputs, got in zip(calls, results_on(runtime, lowered, *calls), strict=True):
        want = [each.detach() for each in tree_leaves(program.module()(*inputs))]
        assert_close(got, want, equal_nan=True, **tolerances)
    return lowered


def levels(x, scales, zeros):
    on, int4 = torch.ones(1).long(), (-8, 7, torch.int8)
    state = (-scales, scales * 9, scales, zeros)
    observed = aten._fused_moving_avg_obs_fq_helper_functional(
        x, on, on, *state, 1.0, -128, 127, 0, True, True
    )
    by_row = scales[:, None], zeros[:, None]
    by_channel = pt2e.quantize_per_channel(x, scales, zeros + 0.0, 0, *int4)
    return (
        torch.fake_quantize_per_tensor_affine(x, 0.1, 3, -8, 7),
        torch.fake_quantize_per_tensor_affine(x, scales[2], zeros[2], -8, 7),
        torch.fake_quantize_per_channel_affine(x, scales, zeros, 0, -8, 7),
        torch.fake_quantize_per_channel_affine(x, scales, zeros.float(), 0, -8, 7),
        observed[5],
        pt2e.quantize_per_tensor(x, 0.1, 3, *int4),
        pt2e.quantize_per_tensor.tensor(x, scales[2], zeros[2], -128, 127, torch.int8),
        pt2e.dequantize_per_channel(by_channel, scales, zeros, 0, *int4),
        pt2e.dequantize_per_token(
            pt2e.quantize_per_token(x, *by_row, *int4), *by_row, *int4, x.dtype
        ),
        pt2e.choose_qparams_per_token_asymmetric(x + 1, torch.int8)[1],
    )


@every_runtime
def test_ties_fall_as_in_eager(runtime):
    scales, zeros = torch.tensor([0.1, 0.25, 0.3, 0.007]), torch.tensor([0, 1, -3, 6]).int()
    inputs = (near_ties(scales, 12), scales, zeros)
    assert_runs(runtime, exported(levels, *inputs), inputs, **EXACTLY)


def pairs_alone(x, given):
    def there(x, scale=0.05):
        return pt2e.quantize_per_tensor(x, scale, 3, -128, 127, torch.int8)

    def back(levels, scale=0.05):
        return pt2e.dequantize_per_tensor(levels, scale, 3, -128, 127, torch.int8)

    coarse = back(there(back(there(x * 3)), 0.15), 0.15)
    unsigned = (0.01, 100, 0, 255, torch.uint8)
    return (
        back(there(x)),
        there(x + 1),
        back(given) * 2,
        coarse,
        back(there(back(there(x - 1)).sin())),
        pt2e.dequantize_per_tensor(pt2e.quantize_per_tensor(x, *unsigned), *unsigned),
    )


@pytest.mark.parametrize("runtime", [pytest.param(n, marks=needs(n)) for n in RUNTIMES[:2]])
def test_pairs_that_feed_no_layer_still_round(runtime):
    inputs = (torch.randn(4, 8) * 2, torch.randint(-128, 128, (4, 8), dtype=torch.int8))
    assert_runs(runtime, exported(pairs_alone, *inputs), inputs, rtol=1e-6, atol=1e-6)


def casts_and_views(x, words):
    narrow = [x.to(dtype) for dtype in (E4M3, E5M2, torch.float8_e4m3fnuz)]
    return (
        [each.t().float() for each in narrow],
        x.clamp(1e-30, 1e30).to(torch.float8_e8m0fnu).view(torch.uint8),
        narrow[0].view(torch.int8),
        x.view(torch.int32),
        words.view(torch.uint8),
        words.view(torch.int8).view(E5M2).float(),
        words.view(torch.int64),
        (words | 1 << 23).view(torch.float32),
    )


@every_runtime
def test_float8_and_bits_are_exact(runtime):
    grid = torch.cat([torch.arange(1, 127).byte().view(dtype).float() for dtype in (E4M3, E5M2)])
    middles = ((grid[1:] + grid[:-1]) / 2).nan_to_num(1e9, 1e9)
    edges = torch.tensor([0, math.inf, 464, 465, 61440, 3e38, 1e-20])
    sizes = torch.cat(
        [middles, middles.nextafter(middles * 2), middles.nextafter(0 * middles), edges]
    )
    words = torch.randint(-(2**31), 2**31, (3, 64), dtype=torch.int32)
    inputs = (torch.stack([sizes, -sizes]), words)
    assert_runs(runtime, exported(casts_and_views, *inputs), inputs, **EXACTLY)


@needs("onnxruntime")
def test_check_takes_float8_inputs_and_outputs():
    def scaled(x):
        return (x.float() * 1.3).to(E5M2)

    report = decomps.check(scaled, (torch.randn(9).to(E4M3),), target="onnxruntime")
    assert report.ok, str(report)


class Products(nn.Module):
    def __init__(self):
        super().__init__()
        weight = torch.randint(-8, 8, (80, 64), dtype=torch.int8)
        self.int8, self.float8 = nn.Buffer(weight), nn.Buffer((weight / 3).to(E4M3))
        self.int4 = nn.Buffer(torch._convert_weight_to_int4pack_for_cpu(weight.int() + 8, 1))
        self.scales = nn.Buffer(torch.rand(2, 80, 2) / 9)

    def forward(self, x):
        scale, scales = self.scales[0, 0, 0], self.scales[0, :, 0].contiguous()
        return (
            torch._int_mm((x * 9).to(torch.int8), self.int8.T),
            torch._weight_int8pack_mm(x, self.int8, scales),
            torch._weight_int4pack_mm_for_cpu(x, self.int4, 32, self.scales),
            torch._scaled_mm(x.to(E5M2), self.float8.T, scale, scale, out_dtype=torch.float32),
        )


@every_runtime
def test_products_take_any_batch_and_keep_their_weights_small(runtime):
    program = export(Products(), (torch.randn(3, 64),), dynamic_shapes=[{0: Dim("n", max=9)}])
    lowered = assert_runs(runtime, program, [torch.randn(5, 64)], rtol=1e-4, atol=1e-4)
    assert lowered.state_dict["float8"].itemsize == 1


def converted(**options):
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    layers = [nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 16), nn.Linear(16, 4)]
    x, config = torch.randn(2, 3, 6, 6), xnnpack.get_symmetric_quantization_config(**options)
    quantiser = xnnpack.XNNPACKQuantizer().set_global(config)
    observed = prepare_pt2e(export(nn.Sequential(*layers).eval(), (x,)).module(), quantiser)
    observed(x)
    return export(convert_pt2e(observed), (x,)), x


@needs("executorch")
@every_runtime
@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
def test_a_converted_model_keeps_what_the_runtime_fuses(runtime, is_dynamic):
    """An integer kernel may be off by one level of its output, which is about 0.003 here."""
    program, x = converted(is_per_channel=True, is_dynamic=is_dynamic)
    lowered = assert_runs(runtime, program, [x], rtol=0, atol=5e-3)
    had, has = (
        {op for op in leftovers(each.graph_module) if op.startswith("quantized_decomposed")}
        for each in (program, lowered)
    )
    static = {op for op in had if op.endswith(".default")}
    assert static
    assert has == {"executorch": had, "onnxruntime": static, "iree": set()}[runtime]


@every_runtime
def test_pixels_that_lie_between_two_levels_get_eager_s(runtime):
    def quantised(x):
        ops, options = torch.ops.quantized_decomposed, (2 / 255, 0, -128, 127, torch.int8)
        return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *options), *options)

    pixels = torch.arange(256) / 255
    assert_runs(runtime, exported(quantised, pixels), [pixels], rtol=0, atol=1e-6)


@needs("executorch")
def test_what_xnnpack_would_not_fuse_is_lowered():
    """It has no dynamic kernel for weights with one scale, and its runtime no op for them alone."""
    program, x = converted(is_per_channel=False, is_dynamic=True)
    lowered = assert_runs("executorch", program, [x], rtol=0, atol=5e-3)
    assert "quantized_decomposed.choose_qparams.tensor" not in leftovers(lowered.graph_module)


@needs("executorch")
def test_torchao_s_ops_can_be_kept_for_xnnpack():
    """Its kernel holds the scales of the groups in bfloat16."""
    from torchao import quantization as ao

    keep = {f"torchao.{op}_affine.default" for op in ("quantize", "dequantize", "choose_qparams")}
    model, x = nn.Sequential(nn.Linear(64, 16)), torch.randn(3, 64)
    ao.quantize_(model, ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)))
    lowered = assert_runs("executorch", export(model, (x,)), [x], keep=keep, rtol=0, atol=2e-2)
    assert keep <= leftovers(lowered.graph_module)


def torchao_layers():
    from torchao import quantization as ao
    from torchao.quantization import qat

    def fake(dtype, *args, **options):
        return qat.IntxFakeQuantizeConfig(dtype, *args, **options)

    configs = [
        ao.Int8WeightOnlyConfig(),
        ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(16)),
        ao.Float8WeightOnlyConfig(),
        ao.Int8DynamicActivationInt8WeightConfig(),
        ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(16)),
        qat.QATConfig(
            activation_config=fake(torch.int8, "per_token", is_symmetric=False),
            weight_config=fake(torch.int4, group_size=16),
        ),
        qat.QATConfig(weight_config=qat.Float8FakeQuantizeConfig()),
    ]
    layers = nn.ModuleList(nn.Sequential(nn.Linear(32, 16)) for _ in configs)
    for layer, config in zip(layers, configs, strict=True):
        ao.quantize_(layer, config)
    return layers


class SideBySide(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.layers = layers

    def forward(self, x):
        return torch.stack([layer(x) for layer in self.layers])


@needs("torchao")
@every_runtime
def test_torchao_s_layers_run(runtime):
    x = torch.randn(3, 32)
    assert_runs(runtime, export(SideBySide(torchao_layers()), (x,)), [x], rtol=1e-4, atol=1e-5)


class Widened(nn.Module):
    def __init__(self):
        super().__init__()
        self.levels = nn.Buffer(torch.randint(-128, 128, (24, 24), dtype=torch.int8))
        self.scales, self.bias = nn.Buffer(torch.randn(24, 1) / 99), nn.Buffer(torch.randn(24))

    def forward(self, x):
        linear, weight = nn.functional.linear, self.levels.float() * self.scales
        return (
            linear(linear(x, weight, self.bias).relu(), weight),
            linear(x, self.levels.float()).clamp(-50, 90),
            torch.addmm(self.bias, x[0], weight.T),
            x @ weight,  # the scales lie along the sum
            torch.addmm(self.bias, x[0], weight.T, alpha=2),
            self.levels[0] + 1,
        )


@needs("executorch")
def test_xnnpack_multiplies_by_int8_weights():
    from decomps.runtimes.executorch.int8_weights import as_linear_layers

    first, second = torch.randn(2, 5, 24), torch.randn(2, 3, 24)
    second[1, 0, 0], second[1, 1, 0] = math.nan, math.inf
    program = export(Widened(), (first,), dynamic_shapes=[{1: Dim("rows", min=2, max=9)}])
    lowered = assert_runs("executorch", program, (first,), (second,), rtol=1e-4, atol=1e-3)
    layers = as_linear_layers(lowered).graph.find_nodes(
        op="call_function", target=pt2e.dequantize_per_channel.default
    )
    assert len(layers) >= 4
