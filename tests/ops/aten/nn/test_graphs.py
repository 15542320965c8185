"""The graphs that are short enough to read. EXPECTTEST_ACCEPT=1 rewrites them."""

from expecttest import assert_expected_inline

from tests.graphs import listing, on_the_pinned_torch

pytestmark = on_the_pinned_torch


def test_prelu_kernel():
    assert_expected_inline(
        listing("aten._prelu_kernel.default"),
        """\
# aten._prelu_kernel.default(float32[3, 5], float32[5])
v2 = gt.Scalar(v0, 0)
v3 = mul.Tensor(v1, v0)
v4 = where.self(v2, v0, v3)
return v4""",
    )


def test_glu():
    assert_expected_inline(
        listing("aten.glu.default"),
        """\
# aten.glu.default(float32[4, 12, 7, 10])
v1 = slice.Tensor(v0, 3, 0, 5)
v2 = slice.Tensor(v0, 3, 5, 10)
v3 = sigmoid(v2)
v4 = mul.Tensor(v1, v3)
return v4""",
    )


def test_hardshrink():
    assert_expected_inline(
        listing("aten.hardshrink.default"),
        """\
# aten.hardshrink.default(float32[4, 12, 7, 10])
v1 = abs(v0)
v2 = le.Scalar(v1, 0.5)
v3 = scalar_tensor(0, dtype=float32)
v4 = where.self(v2, v3, v0)
return v4""",
    )


def test_hardshrink_backward():
    assert_expected_inline(
        listing("aten.hardshrink_backward.default"),
        """\
# aten.hardshrink_backward.default(float32[3, 5], float32[3, 5], 0.5)
v2 = abs(v1)
v3 = le.Scalar(v2, 0.5)
v4 = scalar_tensor(0, dtype=float32)
v5 = where.self(v3, v4, v0)
return v5""",
    )


def test_hardsigmoid():
    assert_expected_inline(
        listing("aten.hardsigmoid.default"),
        """\
# aten.hardsigmoid.default(float32[4, 12, 7, 10])
v1 = add.Tensor(v0, 3)
v2 = clamp(v1, 0)
v3 = clamp(v2, None, 6)
v4 = div.Tensor(v3, 6)
return v4""",
    )


def test_huber_loss_backward():
    assert_expected_inline(
        listing("aten.huber_loss_backward.default"),
        """\
# aten.huber_loss_backward.default(float32[], float32[3, 5, 4, 7], float32[3, 5, 4, 7], 1, 1.0)
v3 = sub.Tensor(v1, v2)
v4 = clamp(v3, -1.0, 1.0)
v5 = div.Tensor(v0, 420)
v6 = mul.Tensor(v4, v5)
return v6""",
    )


def test_mse_loss():
    assert_expected_inline(
        listing("aten.mse_loss.default"),
        """\
# aten.mse_loss.default(float32[3, 5, 4, 7], float32[3, 5, 4, 7], 1)
v2 = sub.Tensor(v0, v1)
v3 = mul.Tensor(v2, v2)
v4 = mean(v3)
return v4""",
    )


def test_mse_loss_backward():
    assert_expected_inline(
        listing("aten.mse_loss_backward.default"),
        """\
# aten.mse_loss_backward.default(float32[], float32[3, 5, 4, 7], float32[3, 5, 4, 7], 1)
v3 = sub.Tensor(v1, v2)
v4 = mul.Tensor(v3, 2)
v5 = div.Tensor(v0, 420)
v6 = mul.Tensor(v4, v5)
return v6""",
    )


def test_sigmoid_backward():
    assert_expected_inline(
        listing("aten.sigmoid_backward.default"),
        """\
# aten.sigmoid_backward.default(float32[4, 12, 7, 10], float32[4, 12, 7, 10])
v2 = sub.Tensor(1, v1)
v3 = mul.Tensor(v1, v2)
v4 = mul.Tensor(v0, v3)
return v4""",
    )


def test_silu():
    assert_expected_inline(
        listing("aten.silu.default"),
        """\
# aten.silu.default(float32[4, 12, 7, 10])
v1 = sigmoid(v0)
v2 = mul.Tensor(v0, v1)
return v2""",
    )


def test_softplus():
    assert_expected_inline(
        listing("aten.softplus.default"),
        """\
# aten.softplus.default(float32[4, 12, 7, 10])
v1 = exp(v0)
v2 = log1p(v1)
v3 = gt.Scalar(v0, 20)
v4 = where.self(v3, v0, v2)
return v4""",
    )


def test_softshrink_backward():
    assert_expected_inline(
        listing("aten.softshrink_backward.default"),
        """\
# aten.softshrink_backward.default(float32[3, 5], float32[3, 5], 0.5)
v2 = abs(v1)
v3 = le.Scalar(v2, 0.5)
v4 = scalar_tensor(0, dtype=float32)
v5 = where.self(v3, v4, v0)
return v5""",
    )


def test_tanh_backward():
    assert_expected_inline(
        listing("aten.tanh_backward.default"),
        """\
# aten.tanh_backward.default(float32[4, 12, 7, 10], float32[4, 12, 7, 10])
v2 = mul.Tensor(v1, v1)
v3 = sub.Tensor(1, v2)
v4 = mul.Tensor(v0, v3)
return v4""",
    )


def test_threshold():
    assert_expected_inline(
        listing("aten.threshold.default"),
        """\
# aten.threshold.default(float32[3, 5], 0.5, 2.5)
v1 = le.Scalar(v0, 0.5)
v2 = full([], 2.5, dtype=float32)
v3 = where.self(v1, v2, v0)
return v3""",
    )


def test_threshold_backward():
    assert_expected_inline(
        listing("aten.threshold_backward.default"),
        """\
# aten.threshold_backward.default(float32[4, 12, 7, 10], float32[4, 12, 7, 10], 0)
v2 = le.Scalar(v1, 0)
v3 = scalar_tensor(0, dtype=float32)
v4 = where.self(v2, v3, v0)
return v4""",
    )
