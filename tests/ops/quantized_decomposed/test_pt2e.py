"""Ties bit for bit, and which tables keep the ops."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed

import decomps
from tests.exactness import assert_identical_when_lowered as same
from tests.exactness import near_ties
from tests.helpers import exported, leftovers, run_python

pt2e = torch.ops.quantized_decomposed
SCALES = torch.tensor([0.1, 0.25, 0.3, 1 / 3, 0.007, 1.7e-3, 5.0], dtype=torch.float64)
ZEROS = torch.tensor([0, 1, -3, 100, -127, 7, 64])
INT8 = (-128, 127, torch.int8)
PAIR = {f"quantized_decomposed.{way}_per_tensor.default" for way in ("quantize", "dequantize")}


@pytest.mark.parametrize("scales", [SCALES, SCALES.float()], ids=["double", "float"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_ties_fall_as_in_the_kernels(dtype, scales):
    x = near_ties(SCALES.float()).to(dtype)
    for row, scale, zero in zip(x, scales, ZEROS, strict=True):
        for found in [(scale.item(), zero.item(), *INT8), (scale, zero, *INT8)]:
            overload = "tensor" if found[0] is scale else "default"
            levels = same(getattr(pt2e.quantize_per_tensor, overload), row, *found)
            same(getattr(pt2e.dequantize_per_tensor, overload), levels, *found)
    found = (scales, ZEROS, 0, *INT8)
    same(pt2e.dequantize_per_channel, same(pt2e.quantize_per_channel, x, *found), *found)
    found = (scales[:, None], ZEROS[:, None], *INT8)
    same(pt2e.dequantize_per_token, same(pt2e.quantize_per_token, x, *found), *found, dtype)
    found = (scales[:, None].repeat(1, 3), ZEROS[:, None].repeat(1, 3), *INT8, x.shape[1] // 3)
    levels = same(pt2e.quantize_per_channel_group, x, *found)
    same(pt2e.dequantize_per_channel_group, levels, *found, dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_the_chosen_parameters_are_the_kernels(dtype):
    rows = torch.randn(60, 3) * torch.logspace(-9, 3, 60)[:, None]
    x = torch.cat([rows, torch.randint(-5, 6, (40, 3)), torch.zeros(1, 3)]).to(dtype)
    same(pt2e.choose_qparams_per_token, x, torch.int8)
    same(pt2e.choose_qparams_per_token_asymmetric, x, torch.int8)
    for row in x[::4]:
        same(pt2e.choose_qparams.tensor, row, 0, 255, 1e-6, torch.uint8)
        same(pt2e.choose_qparams_symmetric.tensor, row, -127, 127, 1e-6, torch.int8)


def round_trip(x, levels=INT8):
    quantised = pt2e.quantize_per_tensor(x, 0.1, 3, *levels)
    return pt2e.dequantize_per_tensor(quantised, 0.1, 3, *levels)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, set()),
        ({"keep": PAIR}, PAIR),
        ({"target": "onnxruntime"}, PAIR),
        ({"target": "executorch"}, PAIR),
        ({"target": "iree"}, set()),
        ({"target": "onnxruntime", "lower": PAIR}, set()),
        ({"target": "executorch", "lower": PAIR}, set()),
    ],
)
def test_a_pair_stays_where_it_is_fused_or_kept(options, kept):
    x = torch.randn(5) * 9
    program = decomps.lower(exported(round_trip, x), **options)
    assert leftovers(program.graph_module) == kept
    assert torch.equal(program.module()(x), round_trip(x))


@pytest.mark.slow
def test_a_table_made_before_the_import_has_the_ops():
    run_python("""
        import sys, torch, decomps

        assert "torch.ao.quantization.fx._decomposed" not in sys.modules
        table = decomps.table()
        import torch.ao.quantization.fx._decomposed

        assert torch.ops.quantized_decomposed.quantize_per_token.default in table
    """)
