"""The graphs that are short enough to read. EXPECTTEST_ACCEPT=1 rewrites them."""

from expecttest import assert_expected_inline

from tests.graphs import listing, on_the_pinned_torch

pytestmark = on_the_pinned_torch


def test_addcdiv():
    assert_expected_inline(
        listing("aten.addcdiv.default"),
        """\
# aten.addcdiv.default(float32[4, 12, 7, 10], float32[4, 12, 7, 10], float32[4, 12, 7, 10], value=1)
v3 = mul.Tensor(v1, 1)
v4 = div.Tensor(v3, v2)
v5 = add.Tensor(v0, v4)
return v5""",
    )


def test_bitwise_and_scalar_tensor():
    assert_expected_inline(
        listing("aten.bitwise_and.Scalar_Tensor"),
        """\
# aten.bitwise_and.Scalar_Tensor(13, int64[3, 5])
v1 = bitwise_and.Scalar(v0, 13)
return v1""",
    )


def test_bitwise_or_scalar_tensor():
    assert_expected_inline(
        listing("aten.bitwise_or.Scalar_Tensor"),
        """\
# aten.bitwise_or.Scalar_Tensor(13, int64[3, 5])
v1 = bitwise_or.Scalar(v0, 13)
return v1""",
    )


def test_bitwise_xor_scalar_tensor():
    assert_expected_inline(
        listing("aten.bitwise_xor.Scalar_Tensor"),
        """\
# aten.bitwise_xor.Scalar_Tensor(13, int64[3, 5])
v1 = bitwise_xor.Scalar(v0, 13)
return v1""",
    )


def test_exp2():
    assert_expected_inline(
        listing("aten.exp2.default"),
        """\
# aten.exp2.default(float32[3, 5, 4, 7])
v1 = pow.Scalar(2.0, v0)
return v1""",
    )


def test_frac():
    assert_expected_inline(
        listing("aten.frac.default"),
        """\
# aten.frac.default(float32[4, 12, 7, 10])
v1 = trunc(v0)
v2 = sub.Tensor(v0, v1)
return v2""",
    )


def test_round_decimals():
    assert_expected_inline(
        listing("aten.round.decimals"),
        """\
# aten.round.decimals(float32[3, 5], decimals=2)
v1 = full([], 100.0, dtype=float32)
v2 = mul.Tensor(v0, v1)
v3 = round(v2)
v4 = div.Tensor(v3, v1)
return v4""",
    )


def test_signbit():
    assert_expected_inline(
        listing("aten.signbit.default"),
        """\
# aten.signbit.default(float32[3, 5, 4, 7])
v1 = lt.Scalar(v0, 0)
v2 = reciprocal(v0)
v3 = lt.Scalar(v2, 0)
v4 = bitwise_or.Tensor(v1, v3)
return v4""",
    )
