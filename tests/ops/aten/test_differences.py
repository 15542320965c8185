"""Where a kernel is wrong or unsafe, the right value. docs/checking.md lists these."""

import math

import pytest
import torch
import torch.nn.functional as F

import decomps
from decomps.testing.modes import Lowered


@pytest.fixture(autouse=True)
def _lowered():
    with Lowered(decomps.table(lower=["_embedding_bag", "_pdist_forward"])):
        yield


def gradient(output, leaf, scale=1.0):
    return torch.autograd.grad(output, leaf, torch.full_like(output, scale))[0].flatten().tolist()


@pytest.mark.family("embedding")
def test_bags_scale_by_each_index_s_own_frequency():
    weight = torch.ones(4, 1, requires_grad=True)
    bags = F.embedding_bag(
        torch.tensor([[3, 3, 0, 3, 1, 1]]), weight, scale_grad_by_freq=True, mode="sum"
    )
    assert gradient(bags, weight) == pytest.approx([1, 1, 0, 1])


@pytest.mark.family("embedding")
def test_indices_after_the_last_offset_get_no_gradient():
    weight = torch.ones(3, 1, requires_grad=True)
    bags = F.embedding_bag(
        torch.arange(3), weight, torch.tensor([0, 2]), mode="sum", include_last_offset=True
    )
    assert bags.tolist() == [[2]]
    assert gradient(bags, weight) == [1, 1, 0]


@pytest.mark.parametrize(("by_frequency", "want"), [(False, [0, 6, 0]), (True, [0, 3, 0])])
@pytest.mark.family("embedding")
def test_an_index_that_names_no_row_adds_to_none(by_frequency, want):
    rows, indices = torch.tensor([[2.0], [7], [4], [9]]), torch.tensor([1, 1000, 1, 3])
    got = torch.ops.aten.embedding_dense_backward(rows, indices, 3, -1, by_frequency)
    assert got.flatten().tolist() == want


@pytest.mark.parametrize("scale", [1.0, -1.0])
@pytest.mark.family("segment")
def test_tied_maxima_share_a_gradient_of_either_sign(scale):
    data = torch.tensor([1.0, 1.0, 0.0], requires_grad=True)
    peak = torch.segment_reduce(data, "max", lengths=torch.tensor([3]))
    assert gradient(peak, data, scale) == [scale / 2, scale / 2, 0]


@pytest.mark.family("distance")
def test_no_points_have_no_gradient():
    points = torch.ones(0, 3, requires_grad=True)
    assert gradient(torch.pdist(points), points) == []


@pytest.mark.family("attention")
def test_a_nan_query_gives_nan():
    key = torch.ones(1, 1, 3, 2)
    assert F.scaled_dot_product_attention(key * math.nan, key, key).isnan().all()


@pytest.mark.family("embedding", "segment", "ctc")
def test_values_that_the_kernels_do_not_check_are_refused():
    with pytest.raises(RuntimeError, match="offsets must not decrease"):
        F.embedding_bag(torch.arange(3), torch.ones(3, 1), torch.tensor([0, 2, 1]))
    with pytest.raises(RuntimeError, match="the last of offsets"):
        F.embedding_bag(
            torch.arange(3), torch.ones(3, 1), torch.tensor([0, 2]), include_last_offset=True
        )
    with pytest.raises(RuntimeError, match="offsets must lie within"):
        torch.segment_reduce(torch.ones(3), "sum", offsets=torch.tensor([0, 4]))
    with pytest.raises(RuntimeError, match="targets out of range"):
        F.ctc_loss(torch.zeros(4, 1, 3), torch.tensor([[3]]), [4], [1])


@pytest.mark.family("zeta", "special")
def test_trigamma_has_all_its_digits_and_its_poles():
    values = torch.polygamma(1, torch.tensor([1.0, -2], dtype=torch.float64))
    assert values.tolist() == pytest.approx([math.pi**2 / 6, math.inf], rel=1e-15)


@pytest.mark.family("polynomials", "special")
def test_a_polynomial_of_nan_is_nan():
    assert torch.special.legendre_polynomial_p(torch.tensor([0.5, math.nan]), 3)[1].isnan()


@pytest.mark.family("ctc")
def test_ctc_reads_joined_targets_by_their_stride():
    log_probs, targets = torch.randn(6, 2, 5).log_softmax(-1), torch.tensor([1, 4, 2, 4, 3, 4])[::2]
    losses = (F.ctc_loss(log_probs, t, [6, 6], [1, 2]) for t in (targets, targets.contiguous()))
    torch.testing.assert_close(*losses)


@pytest.mark.family("matrix_exp", "linalg")
def test_the_matrix_exponential_in_16_bits():
    result = torch.matrix_exp(2 * torch.eye(5, dtype=torch.bfloat16).expand(3, 5, 5))
    assert result.diagonal(0, 1, 2).flatten().tolist() == pytest.approx([math.e**2] * 15, rel=4e-3)


@pytest.mark.family("quantised_matmul", "linalg")
def test_a_scaled_product_overflows_as_a_cast_does():
    a, one = torch.full((2, 2), 64.0).to(torch.float8_e4m3fn), torch.tensor(1.0)
    want = torch.full((2, 2), 8192.0).to(a.dtype).float()
    torch.testing.assert_close(torch._scaled_mm(a, a.T, one, one).float(), want, equal_nan=True)
