"""Whole training steps through factorisations and transforms."""

import pytest
import torch
from torch import linalg

from tests.helpers import assert_same_step, compiled, leftovers


@pytest.mark.slow
def test_a_gaussian_process_trains_with_symbolic_sizes():
    def likelihood(x, y, scale):
        kernel = (-((x - x.T) * scale).square()).exp() + 0.1 * torch.eye(x.shape[0])
        factor = linalg.cholesky(kernel)
        return (y * torch.cholesky_solve(y, factor)).sum() + 2 * factor.diagonal().log().sum()

    run, traced = compiled(likelihood, dynamic=True)
    for size in (6, 11):
        inputs = [torch.randn(shape, requires_grad=True) for shape in [(size, 1), (size, 1), (1,)]]
        assert_same_step(run, likelihood, inputs, rtol=1e-3, atol=1e-3)
    assert len(traced) == 2 and not leftovers(*traced)


@pytest.mark.slow
@pytest.mark.parametrize("onesided", [True, False])
def test_the_short_time_fourier_transform_and_its_inverse_train(onesided):
    def filtered(signal, window, gain):
        spectrum = torch.stft(signal, 16, 4, window=window, onesided=onesided, return_complex=True)
        spectrum = torch.polar(spectrum.abs() * gain, spectrum.angle()).conj()
        return torch.istft(spectrum, 16, 4, window=window, onesided=onesided)

    inputs = [torch.randn(2, 64), torch.hann_window(16) + 0.1, torch.rand(1)]
    run, traced = compiled(filtered)
    assert_same_step(run, filtered, [t.requires_grad_() for t in inputs], rtol=1e-3, atol=1e-3)
    assert not leftovers(*traced)
