"""The graphs that are short enough to read. EXPECTTEST_ACCEPT=1 rewrites them."""

from expecttest import assert_expected_inline

from tests.graphs import listing, on_the_pinned_torch

pytestmark = on_the_pinned_torch


def test_tan():
    assert_expected_inline(
        listing("aten.tan.default"),
        """\
# aten.tan.default(float32[3, 5, 4, 7])
v1 = sin(v0)
v2 = cos(v0)
v3 = div.Tensor(v1, v2)
return v3""",
    )
