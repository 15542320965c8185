"""Bit for bit, on the values at which a level changes. The harness would excuse some of those."""

import math

import pytest
import torch
from torch.testing import assert_close

import decomps
from tests.exactness import assert_identical_when_lowered, near_ties
from tests.graphs import default_table
from tests.helpers import exported, leftovers

aten = torch.ops.aten
SCALES = torch.tensor([0.1, 0.25, 0.3, 1 / 3, 0.007, 1.7e-3, 5.0])
ZEROS = torch.tensor([0, 1, -3, 100, -127, 7, 64], dtype=torch.int32)
LEVELS = (-128, 127)


def ties(dtype=torch.float32):
    return near_ties(SCALES).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_ties_fall_as_in_the_kernels(dtype):
    same, x, on = assert_identical_when_lowered, ties(dtype), torch.ones(1).long()
    for row, scale, zero in zip(x, SCALES, ZEROS, strict=True):
        same(aten.fake_quantize_per_tensor_affine_cachemask, row, float(scale), int(zero), *LEVELS)
        with_tensors = aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams
        same(with_tensors, row, scale, zero, on, *LEVELS)
        learnable = aten._fake_quantize_learnable_per_tensor_affine
        same(learnable, row, scale[None], zero[None] + 0.5, *LEVELS)
    for zeros in (ZEROS, ZEROS.float(), ZEROS + 0.25):
        shifted = x if zeros is ZEROS else (x - zeros.frac()[:, None] * SCALES[:, None]).to(dtype)
        same(aten.fake_quantize_per_channel_affine_cachemask, shifted, SCALES, zeros, 0, *LEVELS)
    same(aten._fake_quantize_learnable_per_channel_affine, x, SCALES, ZEROS + 0.5, 0, *LEVELS)


def test_dividing_by_the_scale_would_fail_that():
    divided = ((ties() / SCALES[:, None]).round() + ZEROS[:, None]).clamp(*LEVELS) - ZEROS[:, None]
    kernels = torch.fake_quantize_per_channel_affine(ties(), SCALES, ZEROS, 0, *LEVELS)
    assert not torch.equal(divided * SCALES[:, None], kernels)


def test_the_learnable_gradients_see_the_same_ties():
    """With a channel for each value, no sum hides one. The other level would change the sign."""
    x = ties()
    scale, zero = (each.float().repeat_interleave(x.shape[1]) for each in (SCALES, ZEROS))
    op, x = aten._fake_quantize_learnable_per_channel_affine_backward.default, x.view(-1, 1)
    arguments = (torch.ones_like(x), x, scale, zero, 0, *LEVELS)
    assert_close(default_table()[op](*arguments), op(*arguments), rtol=0, atol=1e-4)


def test_infinity_saturates_and_a_vector_has_a_gradient_for_each_channel():
    table, x = default_table(), torch.tensor([math.inf, 1e30, -math.inf, 0.25])
    scale, zero = torch.full([4], 0.5), torch.ones(4)
    forward = table[aten.fake_quantize_per_channel_affine_cachemask.default]
    assert forward(x, scale, zero.int(), 0, -8, 7)[0].tolist() == [3, 3, -4.5, 0]
    backward = table[aten._fake_quantize_learnable_per_channel_affine_backward.default]
    gradients = [each.tolist() for each in backward(torch.ones(4), x, scale, zero, 0, -8, 7)]
    assert gradients == [[0, 0, 0, 1], [6, 6, -9, 0.5], [-0.5, -0.5, -0.5, 0]]


@pytest.mark.parametrize("is_symmetric", [False, True])
@pytest.mark.parametrize("levels", [(0, 255), (-128, 127), (-127, 127), (0, 15), (0, 65535)])
def test_the_observer_chooses_the_kernel_s_levels(levels, is_symmetric):
    rows = torch.randn(3000, 3) * torch.logspace(-9, 3, 3000)[:, None]
    whole = torch.randint(-9, 9, (500, 3)).float()  # their zero points are often ties
    x, on = torch.cat([rows, whole, whole * 1e-5, torch.zeros(1, 3)]), torch.ones(1).long()
    unseen = torch.full([len(x)], math.inf)
    state = (unseen, -unseen, torch.ones(len(x)), torch.zeros(len(x)).int())
    for batch in (x, x.flip(0)):
        op, options = aten._fused_moving_avg_obs_fq_helper_functional, (0, True, is_symmetric)
        state = assert_identical_when_lowered(op, batch, on, on, *state, 0.01, *levels, *options)[
            2:
        ]


def test_an_exported_zero_point_is_checked_when_it_arrives():
    def quantise(x, zeros):
        return torch.fake_quantize_per_channel_affine(x, x.new_ones(7), zeros, 0, *LEVELS)

    program = decomps.lower(exported(quantise, ties(), ZEROS))
    assert not leftovers(program.graph_module)
    with pytest.raises(RuntimeError, match="zero_point must be between quant_min and quant_max"):
        program.module()(ties(), ZEROS * 2)
