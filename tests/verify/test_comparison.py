"""The judge must refuse what is wrong at any scale, and pass what is only rounded otherwise."""

import math

import pytest
import torch

import decomps
from decomps.testing import assert_entry_matches_kernel
from decomps.verify import reference
from decomps.verify.calls import Call
from decomps.verify.comparison import differences
from decomps.verify.rounding import PROBES

aten = torch.ops.aten


def problem(got, want):
    return differences([{"x": got}], {"x": want}, lambda _: {"x": want}, want.dtype)[0].get("x")


@pytest.mark.parametrize("scale", [1e-20, 1.0, 1e20])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_each_tensor_has_its_own_scale(scale, dtype):
    want = (scale * torch.randn(50, dtype=torch.float64)).to(dtype)
    assert problem(want * (1 + torch.finfo(dtype).eps), want) is None
    assert "values differ" in problem(torch.zeros_like(want), want)


@pytest.mark.parametrize("mask", [-1e4, -1e9, torch.finfo().min, -math.inf])
@pytest.mark.parametrize("kept", [1, 10, 90])
def test_masked_values_hide_no_other(mask, kept):
    want = torch.where(torch.arange(100) < kept, 1 + torch.rand(100), mask)
    assert problem(torch.where(want > 0, want * 1.001, want), want).startswith(f"{kept} of 100")


def test_integers_and_non_finite_values_must_be_identical():
    assert problem(torch.tensor([math.nan]), torch.tensor([math.inf]))
    assert problem(torch.tensor([3e38]), torch.tensor([math.inf]))
    found = differences(
        [{"n": torch.tensor(2**60 + 1)}], {"n": torch.tensor(2**60)}, dict, torch.float32
    )
    assert list(found[0]) == ["n"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_allowance_grows_with_the_condition(dtype):
    hilbert = 1 / (torch.arange(5.0, dtype=dtype) + torch.arange(5)[:, None] + 1)
    op = aten.linalg_inv_ex.default
    entry = decomps.table()[op]
    assert_entry_matches_kernel(op, entry, hilbert)
    assert_entry_matches_kernel(op, entry, (2520 * hilbert).round())
    with pytest.raises(AssertionError, match="values differ"):
        nudged = lambda a: entry(a * (1 + 4096 * torch.finfo(dtype).eps))  # noqa: E731
        assert_entry_matches_kernel(op, nudged, torch.eye(5, dtype=dtype) + hilbert)


@pytest.mark.parametrize("rounding", [r for r in PROBES if not r.may_jump], ids=str)
def test_a_probe_keeps_ties_round_numbers_and_strides(rounding):
    x = torch.tensor([[0.3, 0.3, -0.3], [2.0, -2, 0.5]]).T
    moved = reference.run_kernel(Call(aten.clone.default, (x,), {}), rounding)
    assert moved.stride() == x.stride()
    assert moved[0, 0] == moved[1, 0] == -moved[2, 0]
    assert torch.equal(moved[:, 1], x[:, 1])


@pytest.mark.parametrize("name", ["special_bessel_j0", "special_bessel_y1", "special_airy_ai"])
def test_no_entry_is_its_own_oracle(name):
    op, x = getattr(aten, name).default, torch.linspace(0.1, 20, 40, dtype=torch.float64)
    entry = decomps.table()[op]
    assert_entry_matches_kernel(op, entry, x)
    with pytest.raises(AssertionError, match="values differ"):
        assert_entry_matches_kernel(op, lambda x: entry(x) + 1e-11, x)


def test_what_no_reference_can_judge_is_called_not_verified():
    report = decomps.check(torch.special.bessel_j0, 20 * torch.rand(5000, dtype=torch.float64))
    assert report.ok
    assert any(note.startswith("Not verified: bessel_j0") for note in report.notes)


def test_any_right_choice_of_vectors_passes_and_no_wrong_one():
    q = torch.linalg.qr(torch.randn(4, 4, dtype=torch.float64))[0]
    matrix, op = q * torch.tensor([1.0, 1, 2, 3]) @ q.T, aten._linalg_eigh.default

    def choosing(change):
        return lambda a: (op(a)[0], change(op(a)[1]))

    assert_entry_matches_kernel(op, choosing(lambda v: -v[:, [1, 0, 2, 3]]), matrix)
    for change in (lambda v: v[:, [0, 1, 3, 2]], lambda v: v[:, [0, 0, 2, 3]], lambda v: 1.001 * v):
        with pytest.raises(AssertionError, match="output 1"):
            assert_entry_matches_kernel(op, choosing(change), matrix)


def test_null_spaces_are_free_but_orthonormal():
    op, matrix = aten._linalg_svd.default, torch.randn(6, 2) @ torch.randn(2, 4)
    entry = decomps.table()[op]
    assert_entry_matches_kernel(op, entry, matrix, True)

    def without_null_vectors(*args):
        u, values, vh = entry(*args)
        return u * (torch.arange(6) < 2), values, vh

    with pytest.raises(AssertionError, match="output 0"):
        assert_entry_matches_kernel(op, without_null_vectors, matrix, True)


def test_any_index_of_a_tie_passes_and_no_other():
    op, x = aten.median.dim, torch.tensor([1.0, 1, 1, 5, 7])
    for index in range(3):
        assert_entry_matches_kernel(op, lambda x, dim, i=index: (x[0], torch.tensor(i)), x, 0)
    with pytest.raises(AssertionError, match="output 1"):
        assert_entry_matches_kernel(op, lambda x, dim: (x[0], torch.tensor(3)), x, 0)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda p: torch.rand_like(p) < 1.1 * p, "its values is"),
        (lambda p: torch.rand_like(p) > p, "element by element"),
        (lambda p: torch.rand(len(p), 1) < p, "along dimension 1"),
        (lambda p: torch.rand(p.shape, generator=torch.Generator()) < p, "between calls"),
    ],
    ids=["rate", "reversed", "shared", "frozen"],
)
def test_random_entries_are_judged_by_distribution(draw, message):
    op, p = aten.bernoulli.default, torch.rand(200, 40)
    assert_entry_matches_kernel(op, lambda p: (torch.rand_like(p) < p).float(), p)
    with pytest.raises(AssertionError, match=message):
        assert_entry_matches_kernel(op, lambda p: draw(p).float(), p)
