"""The harness must catch planted faults."""

import pytest
import torch
import torch.nn.functional as F

import decomps
from decomps.testing import Harness, assert_matches_eager
from decomps.testing.modes import Lowered
from decomps.verify.reference import corrected

aten = torch.ops.aten


def check_with(op, entry, *args, planted_in=None):
    return Harness({**decomps.table(), planted_in or op: entry}).check(op, *args)


def test_counts_unsqueezed_along_the_wrong_dimension():
    def backward(grad, indices, num_weights, padding_idx, by_frequency, dim):
        counts = indices.new_zeros(num_weights).index_put([indices], torch.ones_like(indices), True)
        rows = grad / counts[indices].unsqueeze(dim)
        return grad.new_zeros(num_weights, grad.shape[-1]).index_put([indices], rows, True)

    op, indices = (
        aten.embedding_dense_backward.default,
        torch.tensor([[0, 1, 1], [2, 1, 0], [3, 3, 1]]),
    )
    args = (torch.randn(3, 3, 3), indices, 5, -1, True)
    assert check_with(op, lambda *a: backward(*a, dim=-1), *args) == "matched"
    with pytest.raises(AssertionError, match="values differ"):
        check_with(op, lambda *a: backward(*a, dim=1), *args)


def materialising(x):
    if type(x) is torch.Tensor:
        x.data_ptr()
    return x * x.sigmoid()


def in_place(x):
    return x.sigmoid().mul_(x)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (lambda x: (x * x.sigmoid()).T.contiguous().T, "strides"),
        (lambda x: (x * x.sigmoid()).double(), "dtype"),
        (lambda x: (x * x.sigmoid())[None], "shape"),
        (lambda x: x * x.sigmoid() * 1.001, "values differ"),
        (materialising, "copy-on-write"),
        (lambda x: x.mul_(x.sigmoid()).clone(), "written to"),
        (lambda x: torch.ops.prims.mul(x, x.sigmoid()), "not Core ATen: prims.mul"),
        (lambda x: x * x.sigmoid().view(int(x.shape[0]), -1), "dimension 0 of tensor 0"),
    ],
    ids=["stride", "dtype", "shape", "value", "cow", "write", "leftover", "specialised"],
)
def test_planted_faults_are_caught(entry, message):
    harness = Harness({**decomps.table(), aten.silu.default: entry}, gradients=False)
    harness.table.pop(torch.ops.prims.mul.default, None)
    with pytest.raises(AssertionError, match=message):
        harness.check(aten.silu.default, torch.randn(3, 5))


def test_an_entry_that_is_not_functional_is_caught():
    with pytest.raises(AssertionError, match=r"mul_"):
        check_with(aten.silu.default, in_place, torch.randn(3, 5))


def test_a_wrong_backward_is_caught():
    with pytest.raises(AssertionError, match="gradient 0"):
        check_with(
            torch.tanh,
            lambda g, y: g * (1 - y),
            torch.randn(4),
            planted_in=aten.tanh_backward.default,
        )


def test_accumulating_in_16_bits_is_caught():
    def running_sum(x, dtype=None):
        total = x[0]
        for value in x[1:]:
            total = total + value
        return total

    harness = Harness({aten.sum.default: running_sum}, trace=False, gradients=False)
    with pytest.raises(AssertionError, match="values differ"):
        harness.check(aten.sum.default, torch.ones(600, dtype=torch.bfloat16))


def test_accepting_what_eager_refuses_is_caught():
    with pytest.raises(AssertionError, match="the lowered call accepts"):
        check_with(aten.embedding.default, lambda w, i: w[i], torch.randn(3, 2), torch.tensor([-1]))


def test_the_wrong_exception_type_is_caught():
    def entry(*args):
        raise KeyError("weight")

    with pytest.raises(AssertionError, match="raises KeyError"):
        check_with(aten.embedding.default, entry, torch.randn(3), torch.tensor([0]))


def test_torchs_attention_entry_is_caught():
    harness = Harness(dict(torch._decomp.core_aten_decompositions().items()))
    with pytest.raises(AssertionError):
        harness.check(F.scaled_dot_product_attention, *torch.randn(3, 2, 3, 4, 5))


@pytest.mark.parametrize(
    "op",
    [aten.huber_loss.default, aten.huber_loss, "aten::huber_loss", F.huber_loss],
    ids=["overload", "packet", "name", "function"],
)
def test_any_spelling_of_an_op_or_a_function_is_checked(op):
    x, y = torch.randn(2, 3, 4)
    assert Harness(trace=False).check(op, x, y) == "matched"
    assert assert_matches_eager(op, x, y) is None


def test_a_kernel_s_own_conjugations_count():
    a = torch.randn(5, 3, dtype=torch.complex128)
    want = torch.linalg.pinv(a)
    for mode in (corrected(), Lowered({})):
        with mode:
            got = torch.linalg.pinv(a)
        torch.testing.assert_close(got, want)
