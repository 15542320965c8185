"""The graphs that are short enough to read. EXPECTTEST_ACCEPT=1 rewrites them."""

from expecttest import assert_expected_inline

from tests.graphs import listing, on_the_pinned_torch

pytestmark = on_the_pinned_torch


def test_is_all_true():
    assert_expected_inline(
        listing("aten._is_all_true.default"),
        """\
# aten._is_all_true.default(bool[3, 5])
v1 = logical_not(v0)
v2 = any(v1)
v3 = logical_not(v2)
return v3""",
    )


def test_is_any_true():
    assert_expected_inline(
        listing("aten._is_any_true.default"),
        """\
# aten._is_any_true.default(bool[3, 5])
v1 = any(v0)
return v1""",
    )


def test_any():
    assert_expected_inline(
        listing("aten.any.default"),
        """\
# aten.any.default(float32[3, 5])
v1 = ne.Scalar(v0, 0)
v2 = sum.dim_IntList(v1, [0, 1])
v3 = gt.Scalar(v2, 0)
return v3""",
    )


def test_any_dim():
    assert_expected_inline(
        listing("aten.any.dim"),
        """\
# aten.any.dim(bool[3, 5], 1)
v1 = ne.Scalar(v0, 0)
v2 = sum.dim_IntList(v1, [1])
v3 = gt.Scalar(v2, 0)
return v3""",
    )


def test_any_dims():
    assert_expected_inline(
        listing("aten.any.dims"),
        """\
# aten.any.dims(float32[3, 5, 4], [0, 2], True)
v1 = ne.Scalar(v0, 0)
v2 = sum.dim_IntList(v1, [0, 2], True)
v3 = gt.Scalar(v2, 0)
return v3""",
    )


def test_linalg_vector_norm():
    assert_expected_inline(
        listing("aten.linalg_vector_norm.default"),
        """\
# aten.linalg_vector_norm.default(float32[3, 5, 4], 2, [0, -1], True)
v1 = abs(v0)
v2 = mul.Tensor(v1, v1)
v3 = sum.dim_IntList(v2, [0, -1], True)
v4 = sqrt(v3)
return v4""",
    )


def test_max():
    assert_expected_inline(
        listing("aten.max.default"),
        """\
# aten.max.default(float32[3, 5])
v1 = amax(v0)
return v1""",
    )


def test_mean():
    assert_expected_inline(
        listing("aten.mean.default"),
        """\
# aten.mean.default(float32[3, 5])
v1 = sum.dim_IntList(v0, [0, 1])
v2 = div.Tensor(v1, 15)
return v2""",
    )


def test_mean_dim():
    assert_expected_inline(
        listing("aten.mean.dim"),
        """\
# aten.mean.dim(float32[3, 5, 4], [0, 2], True)
v1 = sum.dim_IntList(v0, [0, 2], True)
v2 = div.Tensor(v1, 12)
return v2""",
    )


def test_min():
    assert_expected_inline(
        listing("aten.min.default"),
        """\
# aten.min.default(float32[3, 5])
v1 = amin(v0)
return v1""",
    )
