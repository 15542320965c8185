"""The graphs that are short enough to read. EXPECTTEST_ACCEPT=1 rewrites them."""

from expecttest import assert_expected_inline

from tests.graphs import listing, on_the_pinned_torch

pytestmark = on_the_pinned_torch


def test_scatter_reduce():
    assert_expected_inline(
        listing("aten.scatter.reduce"),
        """\
# aten.scatter.reduce(float32[4, 5], 0, int64[7, 5], float32[7, 5], reduce='add')
v3 = scatter_add(v0, 0, v1, v2)
return v3""",
    )


def test_scatter_value_reduce():
    assert_expected_inline(
        listing("aten.scatter.value_reduce"),
        """\
# aten.scatter.value_reduce(float32[4, 5], 0, int64[7, 5], 2, reduce='add')
v2 = full([7, 5], 2, dtype=float32)
v3 = scatter_add(v0, 0, v1, v2)
return v3""",
    )
