"""Complex tensors as pairs of real ones."""

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

import decomps
from decomps.ir.editor import GraphEditor
from decomps.ir.nodes import tensors_of
from decomps.passes.legalize.complex_rules import _FUNCTIONS
from decomps.training import gradients
from tests.helpers import exported

pytestmark = pytest.mark.filterwarnings("ignore::decomps.TargetWarning")


def as_pairs(values):
    def convert(t):
        return torch.view_as_real(t.resolve_conj()) if t.is_complex() else t

    return tree_map_only(torch.Tensor, convert, values)


def assert_real_and_right(program, function, *inputs, **tolerances):
    assert not any(
        t.is_complex() for node in GraphEditor(program).nodes() for t in tensors_of(node)
    )
    got, want = program.module()(*as_pairs(inputs)), as_pairs(function(*inputs))
    assert_close(got, want, equal_nan=True, **tolerances)


def check(function, *inputs, **tolerances):
    program = decomps.rewrite.to_real(exported(function, *inputs))
    assert_real_and_right(program, function, *inputs, **tolerances)


def numbers(*shape):
    return torch.randn(shape, dtype=torch.complex128)


@pytest.mark.slow
def test_functions_off_and_on_the_axes():
    on_axes = [0.5, -0.5, 3, -3, 2j, -2j, 0.5j, complex(-3, -0.0), 1e-9 + 1e-9j, 40 + 1j, -40 - 1j]
    z = torch.cat([2 * numbers(40), torch.tensor(on_axes, dtype=torch.complex128)])
    check(lambda z: {name: getattr(torch, name)(z) for name in _FUNCTIONS}, z)


@pytest.mark.slow
def test_arithmetic_with_reals_and_numbers():
    def function(z, w, x):
        sums = z + x, x - z, 2j - z, torch.add(z, w, alpha=1j), x + 1j
        products = z * w, x * z, x * 2j, z / w, x / z, z / x, z / (1 + 2j), 1e200 * z / (1e200 * w)
        return *sums, *products, z**2, z**w, z**-0.5, 2**z, z == w, z != 0, z.sgn(), z.angle()

    check(function, numbers(2, 3), numbers(3), torch.randn(2, 1, dtype=torch.float64))


@pytest.mark.slow
def test_movement_products_and_reductions():
    def function(z, x):
        written = z.clone()
        written[1] = 2 - 1j
        written.real[0] += x
        moved = torch.cat([z.mT.reshape(-1), x]), z[[2, 0]], z.split(2)[1], z.unfold(1, 2, 1)
        products = z @ z.mH, torch.conv1d(z[None], z[..., None], z[0]), torch.linalg.inv(z)
        return written, *moved, *products, z.mean(0), z.prod(1), z.var(), z.where(x > 0, 1j)

    check(function, numbers(3, 3), torch.randn(3, dtype=torch.float64))


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 6, 7, 400, 131, 2 * 131, 3 * 128 * 128])
def test_transforms_of_any_length(n):
    def function(x):
        spectrum = torch.fft.rfft(x, norm="ortho")
        return spectrum, torch.fft.irfft(spectrum * 1j + 1, n), torch.fft.ifft2(x * (1 + 2j))

    check(function, torch.randn(2, n), rtol=1e-5, atol=1e-5)


@pytest.mark.slow
def test_a_transform_of_symbolic_length():
    program = exported(torch.fft.rfft, torch.randn(3, 10), dynamic=({0: Dim.AUTO, 1: Dim.AUTO},))
    assert_real_and_right(decomps.rewrite.to_real(program), torch.fft.rfft, torch.randn(4, 15))


@pytest.mark.slow
def test_the_gradients_of_a_spectral_filter():
    def model(x, gain):
        options = {"n_fft": 8, "hop_length": 2, "window": torch.hann_window(8)}
        spectrum = torch.stft(x, return_complex=True, **options) * gain
        return spectrum.abs(), torch.fft.irfft(spectrum, dim=0)

    inputs = torch.randn(20), torch.randn(5, 1, dtype=torch.complex64)
    inputs += tuple(torch.randn_like(each) for each in model(*inputs))
    function = gradients.with_gradients(model, [True, True])
    program = decomps.rewrite.to_real(gradients.export_gradients(function, inputs))
    assert_real_and_right(program, function, *inputs, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_a_loop_carries_pairs():
    check(torch.linalg.inv, numbers(6, 6))


def test_complex_weights_become_pairs_and_the_original_is_unharmed():
    layer, z = nn.Linear(3, 2, dtype=torch.complex128), numbers(4, 3)
    program = torch.export.export(layer, (z,))
    with pytest.warns(decomps.TargetWarning, match="last dimension of size 2"):
        lowered = decomps.lower(program, lower=["view_as_complex", "view_as_real"])
    assert_real_and_right(lowered, layer, z)
    assert_close(program.module()(z), layer(z))


def test_inputs_stay_complex_for_a_backend_with_the_two_views():
    target, z = (
        decomps.Target([*decomps.find_target("minimal").ops, "view_as_real", "view_as_complex"]),
        numbers(3),
    )
    assert_close(decomps.lower(exported(lambda z: z * z, z), target=target).module()(z), z * z)
