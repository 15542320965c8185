"""Eigenproblems, LDL and the hash on the real runtimes."""

import pytest
import torch
from torch import linalg, randn
from torch.export import Dim

import decomps
from tests.helpers import exported, needs
from tests.runtimes.test_runtimes import assert_runs

pytestmark = pytest.mark.slow
UNROLLING = ["executorch", "iree"]


def spectrum(a):
    values, vectors = linalg.eig(a)
    return torch.view_as_real(values), vectors.abs()


@needs("onnxruntime")
def test_the_qr_iteration_runs_in_onnx_s_loops():
    batches = [randn(2, 5, 5)], [torch.stack([randn(5, 5), randn(5, 5).tril(), torch.eye(5)])]
    program = exported(spectrum, *batches[0], dynamic=({0: Dim("batch")},))
    assert_runs("onnxruntime", program, spectrum, *batches)


def test_a_complex_eigh_of_a_dynamic_size_lowers_to_real_pairs():
    def function(a):
        return linalg.eigvalsh(torch.complex(a, a.cos()))

    size, a = Dim("size", min=3, max=20), randn(2, 4, 4)
    program = exported(function, randn(2, 5, 5), dynamic=({1: size, 2: size},))
    lowered = decomps.lower(program, target="onnxruntime")
    torch.testing.assert_close(lowered.module()(a), function(a))


@needs("onnxruntime")
def test_the_hash_is_exact_on_onnx_runtime():
    def hashes(x):
        return torch.hash_tensor(x, 1), torch.hash_tensor((x * 1e17).long())

    x = randn(3, 5)
    assert_runs("onnxruntime", exported(hashes, x), hashes, [x])


@pytest.mark.parametrize("runtime", [pytest.param(name, marks=needs(name)) for name in UNROLLING])
def test_small_matrices_need_no_loop(runtime):
    def function(a, b):
        factors, pivots = linalg.ldl_factor(a)
        values = linalg.eigvals(a)
        hermitian = linalg.eigvalsh(torch.complex(a, b))
        return pivots, linalg.ldl_solve(factors, pivots, b), values.real, values.imag, hermitian

    inputs = torch.tensor([[[0.0, -2], [3, 1]], [[1, 2], [3, 7]]]), randn(2, 2, 2)
    assert_runs(runtime, exported(function, *inputs), function, inputs)


@pytest.mark.parametrize("runtime", UNROLLING)
def test_without_loops_a_larger_eig_is_refused(runtime):
    with pytest.raises(decomps.LoweringError, match="above 2 by 2 it needs a loop"):
        decomps.lower(exported(linalg.eigvals, torch.eye(3)), target=runtime)
