"""The graphs that are short enough to read. EXPECTTEST_ACCEPT=1 rewrites them."""

from expecttest import assert_expected_inline

from tests.graphs import listing, on_the_pinned_torch

pytestmark = on_the_pinned_torch


def test_empty_permuted():
    assert_expected_inline(
        listing("aten.empty_permuted.default"),
        """\
# aten.empty_permuted.default([3, 5, 4], [1, 2, 0], dtype=torch.float32, device='cpu')
v0 = empty_strided([3, 5, 4], [1, 12, 3], dtype=float32)
return v0""",
    )


def test_convert_element_type():
    assert_expected_inline(
        listing("prims.convert_element_type.default"),
        """\
# prims.convert_element_type.default(float32[3, 5], torch.float64)
v1 = _to_copy(v0, dtype=float64)
return v1""",
    )


def test_copy_strided():
    assert_expected_inline(
        listing("prims.copy_strided.default"),
        """\
# prims.copy_strided.default(int64[3, 4], [1, 3])
v1 = permute(v0, [1, 0])
v2 = clone(v1, memory_format=contiguous_format)
v3 = permute(v2, [1, 0])
return v3""",
    )
