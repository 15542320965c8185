"""The gradients behind rsample, against the kernels and the true values."""

import itertools

import pytest
import torch

from decomps.testing.modes import Lowered
from tests.graphs import default_table
from tests.ops.aten.random.exact import dirichlet_gradient, gamma_gradient

CONCENTRATIONS = [1e-3, 0.3, 2.0, 5.9, 6.5, 100.0, 1e4, 1e6]


def typical(drawn):
    """The quantiles 0.1%, 50% and 99.9%."""
    return drawn.sort().values[[2, 1000, 1997]]


def errors(op, exact, *arguments):
    """Relative: ours and the kernel's, in float32, and the kernel's in float64."""
    truth = [exact(*point) for point in torch.stack(arguments, 1).tolist()]
    with Lowered(default_table()):
        ours = op(*arguments)
    results = ours, op(*arguments), op(*(each.double() for each in arguments))
    return [(each / torch.tensor(truth, dtype=torch.float64) - 1).abs() for each in results]


def gamma_errors(a):
    torch.manual_seed(0)
    x = typical(torch._standard_gamma(torch.full((2000,), a)))
    return errors(torch._standard_gamma_grad, gamma_gradient, torch.full_like(x, a), x)


def dirichlet_errors(a, b):
    torch.manual_seed(0)
    x = typical(torch._sample_dirichlet(torch.tensor([a, b]).expand(2000, 2))[:, 0])
    alpha = torch.full_like(x, a)
    return errors(torch._dirichlet_grad, dirichlet_gradient, x, alpha, alpha + b)


@pytest.mark.parametrize("a", CONCENTRATIONS)
def test_gamma_in_float32_is_as_near_the_truth_as_the_kernel_in_float64(a):
    ours, _, kernel = gamma_errors(a)
    assert (ours <= kernel + 2e-6).all()
    assert ours.max() < (1e-2 if a < 0.1 else 1e-3)


@pytest.mark.parametrize(
    ("a", "b"),
    # In float32, the total cannot hold a far smaller b.
    [(a, b) for a, b in itertools.product(CONCENTRATIONS, repeat=2) if a < 1e7 * b],
)
def test_dirichlet_in_float32_is_as_near_the_truth_as_the_kernel_in_float64(a, b):
    ours, _, kernel = dirichlet_errors(a, b)
    assert (ours <= kernel + 1e-4).all()
    assert ours.max() < (1e-2 if a > 1e4 else 2e-3)


def test_a_small_concentration_in_a_large_total_is_right_where_the_kernel_is_not():
    ours, _, kernel = dirichlet_errors(5.9, 1e6)
    assert ours[1:].max() < 2e-6
    assert kernel[1:].min() > 0.5


def test_the_whole_range_agrees_with_the_kernels():
    torch.manual_seed(0)
    a, b = (10 ** (9 * torch.rand(2, 50_000) - 3)).unbind()
    is_shared = (a < 1e6 * b) & ((a > 6) | (b < 1000))
    a, b = a[is_shared], b[is_shared]
    part = torch._sample_dirichlet(torch.stack([a, b], 1))[:, 0]
    for op, arguments in [
        (torch._standard_gamma_grad, (a, torch._standard_gamma(a))),
        (torch._dirichlet_grad, (part, a, a + b)),
    ]:
        with Lowered(default_table()):
            got = op(*arguments)
        want = op(*(each.double() for each in arguments))
        torch.testing.assert_close(got.double(), want, rtol=1e-4, atol=1e-37)
