"""The graphs that are short enough to read. EXPECTTEST_ACCEPT=1 rewrites them."""

from expecttest import assert_expected_inline

from tests.graphs import listing, on_the_pinned_torch

pytestmark = on_the_pinned_torch


def test_bernoulli_p():
    assert_expected_inline(
        listing("aten.bernoulli.p"),
        """\
# aten.bernoulli.p(float32[3, 5], 0.3)
v1 = rand([3, 5], dtype=float32)
v2 = lt.Scalar(v1, 0.3)
v3 = _to_copy(v2, dtype=float32)
return v3""",
    )


def test_log_normal():
    assert_expected_inline(
        listing("aten.log_normal.default"),
        """\
# aten.log_normal.default(float32[3, 5], 1.0, 2.0)
v1 = randn([3, 5], dtype=float32)
v2 = mul.Tensor(v1, 2)
v3 = add.Tensor(v2, 1)
v4 = exp(v3)
return v4""",
    )


def test_normal_tensor_float():
    assert_expected_inline(
        listing("aten.normal.Tensor_float"),
        """\
# aten.normal.Tensor_float(float32[3, 5], 2.0)
v1 = randn([3, 5], dtype=float32)
v2 = mul.Tensor(v1, 2.0)
v3 = add.Tensor(v2, v0)
return v3""",
    )


def test_normal_float_float():
    assert_expected_inline(
        listing("aten.normal.float_float"),
        """\
# aten.normal.float_float(1.0, 2.0, [3, 5], device='cpu')
v0 = randn([3, 5], dtype=float32)
v1 = mul.Tensor(v0, 2.0)
v2 = add.Tensor(v1, 1.0)
return v2""",
    )


def test_normal_functional():
    assert_expected_inline(
        listing("aten.normal_functional.default"),
        """\
# aten.normal_functional.default(float32[3, 5], 1.0, 2.0)
v1 = randn([3, 5], dtype=float32)
v2 = mul.Tensor(v1, 2.0)
v3 = add.Tensor(v2, 1.0)
return v3""",
    )


def test_rand_generator():
    assert_expected_inline(
        listing("aten.rand.generator"),
        """\
# aten.rand.generator([3, 5], device='cpu', generator=None)
v0 = rand([3, 5])
return v0""",
    )


def test_rand_like():
    assert_expected_inline(
        listing("aten.rand_like.default"),
        """\
# aten.rand_like.default(float32[3, 5])
v1 = rand([3, 5], dtype=float32)
return v1""",
    )


def test_rand_like_generator():
    assert_expected_inline(
        listing("aten.rand_like.generator"),
        """\
# aten.rand_like.generator(float32[3, 5], generator=None)
v1 = rand([3, 5], dtype=float32)
return v1""",
    )


def test_randn_generator():
    assert_expected_inline(
        listing("aten.randn.generator"),
        """\
# aten.randn.generator([3, 5], device='cpu', generator=None)
v0 = randn([3, 5])
return v0""",
    )


def test_randn_like():
    assert_expected_inline(
        listing("aten.randn_like.default"),
        """\
# aten.randn_like.default(float32[3, 5])
v1 = randn([3, 5], dtype=float32)
return v1""",
    )


def test_randn_like_generator():
    assert_expected_inline(
        listing("aten.randn_like.generator"),
        """\
# aten.randn_like.generator(float32[3, 5], generator=None)
v1 = randn([3, 5], dtype=float32)
return v1""",
    )
