"""The graphs that are short enough to read. EXPECTTEST_ACCEPT=1 rewrites them."""

from expecttest import assert_expected_inline

from tests.graphs import listing, on_the_pinned_torch

pytestmark = on_the_pinned_torch


def test_linalg_check_errors():
    assert_expected_inline(
        listing("aten._linalg_check_errors.default"),
        """\
# aten._linalg_check_errors.default(int32[5], 'linalg.inv', is_matrix=False)
v1 = ne.Scalar(v0, 0)
v2 = any(v1)
v3 = logical_not(v2)
v4 = _assert_async.msg(v3, 'linalg.inv: the input matrix is singular [LinAlgError]')
return None""",
    )


def test_addr():
    assert_expected_inline(
        listing("aten.addr.default"),
        """\
# aten.addr.default(float32[3, 5], float32[3], float32[5], beta=0)
v3 = unsqueeze(v1, 1)
v4 = mul.Tensor(v3, v2)
return v4""",
    )


def test_baddbmm():
    assert_expected_inline(
        listing("aten.baddbmm.default"),
        """\
# aten.baddbmm.default(float32[3, 5, 7], float32[3, 5, 4], float32[3, 4, 7])
v3 = bmm(v1, v2)
v4 = add.Tensor(v0, v3)
return v4""",
    )


def test_mv():
    assert_expected_inline(
        listing("aten.mv.default"),
        """\
# aten.mv.default(float32[3, 5], float32[5])
v2 = mul.Tensor(v0, v1)
v3 = sum.dim_IntList(v2, [1])
return v3""",
    )
