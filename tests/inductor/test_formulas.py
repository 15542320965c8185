"""Where the formulas for grid sampling, CTC and scatters differ most from their kernels."""

import functools
import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.utils import run_and_get_code

from decomps.inductor.tuning import timing
from decomps.inductor.tuning.workloads import leaf
from tests.inductor.helpers import (
    assert_parts_agree,
    assert_same_steps,
    compiled,
    together,
    with_gradients,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("two_threads")]

SAMPLERS = [f"grid_sampler_{axes}d{way}" for axes in (2, 3) for way in ("", "_backward")]


def test_points_in_and_beyond_the_border():
    """Then beside an infinite pixel, which a point that does not touch it must not see."""
    steps, inputs = [], []
    coordinates = torch.tensor([-1e6, -1.93, -1.13, -0.31, 0.43, 1.07, 1.43, 9.1])
    for shape, padding, align_corners in [
        ((1, 5, 6, 7), "zeros", False),
        ((2, 2, 1, 9), "zeros", True),
        ((3, 12, 5, 4), "reflection", False),
        ((2, 4, 3, 1, 5), "zeros", False),
        ((1, 1, 3, 4, 5), "border", True),
    ]:
        axes = len(shape) - 2
        points = torch.cartesian_prod(*[coordinates] * axes).view(*[len(coordinates)] * axes, axes)
        grid = points.expand(shape[0], *points.shape).clone()
        if padding == "reflection":  # float32 cannot tell where such a point lands
            grid = grid.clamp(min=-20)
        inputs.append([leaf(*shape), grid.requires_grad_()])
        steps.append(
            functools.partial(F.grid_sample, padding_mode=padding, align_corners=align_corners)
        )
    run = compiled(together(steps), SAMPLERS)
    assert_same_steps(steps, inputs, lambda _: run, rtol=1e-4, atol=1e-4)
    for image, _ in inputs:
        image.detach().view(-1)[0] = math.inf
    assert_same_steps(steps, inputs, lambda _: run, rtol=1e-4, atol=1e-4, equal_nan=True)


def test_wide_vectors_call_the_maths_library():
    """A gather of 64 floats is vectorized four vectors at a time."""
    functions = [torch.erf, torch.exp, torch.expm1, torch.sigmoid, torch.tanh]
    step = together([lambda x, index, f=f: f(x[index]) for f in functions])
    inputs = [[5 * torch.randn(50, 64), torch.randint(50, (90,))] for _ in functions]
    torch.testing.assert_close(compiled(step)(inputs), step(inputs))


def test_a_single_point():
    step = functools.partial(F.grid_sample, align_corners=False)
    grid = torch.full((1, 1, 1, 2), 0.3, requires_grad=True)
    assert_same_steps([step], [[leaf(1, 1, 3, 4), grid]], lambda f: compiled(f, SAMPLERS))


def test_few_points_do_not_copy_a_large_image():
    def step(image, grid):
        return F.grid_sample(image, grid, align_corners=False).square().sum()

    inputs = [torch.randn(2, 8, 300, 300), leaf(2, 5, 5, 2)]
    run = torch.compile(step, backend="decomps")
    timing.assert_agree(timing.train(run, inputs), timing.train(step, inputs))
    assert timing.peak_megabytes(run, inputs) < inputs[0].nbytes / 1e7


def test_ctc_from_confident_to_impossible():
    """Two classes of labels, so many repeat; and the blank is not class 0."""

    def step(logits, *rest):
        options = {"blank": 2, "reduction": "none", "zero_infinity": True}
        return F.ctc_loss(logits.log_softmax(-1), *rest, **options)

    run = compiled(step, ["_ctc_loss", "_ctc_loss_backward"], dynamic=True)
    for (length, longest), sharpness in itertools.product([(9, 6), (70, 15), (300, 33)], [1, 40]):
        frames = torch.tensor([length, length, 1, 0, longest, length - 1, 2 * longest - 3])
        labels = torch.tensor([longest, 0, 1, 0, longest, 2, longest - 1])
        logits = (sharpness * torch.randn(length, 7, 4)).requires_grad_()
        rest = [torch.randint(2, (7, longest)), frames, labels]
        cotangent = torch.randn(7)
        got, want, exact = (
            (loss := f(x, *rest), *torch.autograd.grad(loss, x, cotangent.to(x)))
            for f, x in [(run, logits), (step, logits), (step, logits.double())]
        )
        for ours, eager, right in zip(got, want, exact, strict=True):
            assert (ours - right).abs().max() <= 4 * (eager - right).abs().max() + 1e-6


def test_the_gradient_of_a_gather_is_one_loop():
    inputs = [[leaf(50, width), torch.randint(-50, 50, (3000,))] for width in [4, 8, 20, 24, 64]]
    step = together([lambda x, index: x[index].sin().sum()] * len(inputs))
    results, codes = run_and_get_code(with_gradients, compiled(step), inputs)
    assert_parts_agree(results, with_gradients(step, inputs), share=1e-5)
    assert "aten.scatter_reduce_" not in codes[-1]
    assert "atomic_add" not in codes[-1]


def test_the_maximum_of_gathered_rows_that_end_in_part_of_a_vector():
    def step(x, index):
        return x[index].amax(1)

    run = torch.compile(step, backend="decomps", dynamic=True)
    for width in [128, 37, 200]:
        x, index = -1 - torch.rand(50, width), torch.randint(50, (300,))
        x[3, -1] = math.nan
        torch.testing.assert_close(run(x, index), step(x, index), equal_nan=True)


def test_a_bad_index_is_found_in_a_gather_that_is_fused_under_a_mask():
    def step(table, index):
        return F.pad(table[index], (0, 0, 1, 1))

    run, table = torch.compile(step, backend="decomps"), torch.randn(9, 16)
    assert torch.equal(run(table, torch.tensor([8, -9])), step(table, torch.tensor([8, -9])))
    with pytest.raises(RuntimeError, match="index out of bounds"):
        run(table, torch.tensor([8, 9]))
