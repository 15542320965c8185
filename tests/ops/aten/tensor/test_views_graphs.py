"""The graphs that are short enough to read. EXPECTTEST_ACCEPT=1 rewrites them."""

from expecttest import assert_expected_inline

from tests.graphs import listing, on_the_pinned_torch

pytestmark = on_the_pinned_torch


def test_reshape_copy():
    assert_expected_inline(
        listing("aten._reshape_copy.default"),
        """\
# aten._reshape_copy.default(float32[5, 7, 4], [4, 35])
v1 = view(v0, [4, 35])
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
    )


def test_as_strided_copy():
    assert_expected_inline(
        listing("aten.as_strided_copy.default"),
        """\
# aten.as_strided_copy.default(float32[4, 5], [2, 3], [1, 2], 1)
v1 = as_strided(v0, [2, 3], [1, 2], 1)
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
    )


def test_detach_copy():
    assert_expected_inline(
        listing("aten.detach_copy.default"),
        """\
# aten.detach_copy.default(int64[3, 5])
v1 = alias(v0)
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
    )


def test_narrow_copy():
    assert_expected_inline(
        listing("aten.narrow_copy.default"),
        """\
# aten.narrow_copy.default(float32[5, 7, 4], 1, -2, 2)
v1 = slice.Tensor(v0, 1, 5, 7)
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
    )


def test_permute_copy():
    assert_expected_inline(
        listing("aten.permute_copy.default"),
        """\
# aten.permute_copy.default(float32[5, 7, 4], [2, 0, 1])
v1 = permute(v0, [2, 0, 1])
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
    )


def test_select_copy_int():
    assert_expected_inline(
        listing("aten.select_copy.int"),
        """\
# aten.select_copy.int(float32[5, 7, 4], 1, -1)
v1 = select.int(v0, 1, -1)
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
    )


def test_slice_copy_tensor():
    assert_expected_inline(
        listing("aten.slice_copy.Tensor"),
        """\
# aten.slice_copy.Tensor(float32[5, 7, 4], 1, 1, None, 2)
v1 = slice.Tensor(v0, 1, 1, None, 2)
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
    )


def test_unfold():
    assert_expected_inline(
        listing("aten.unfold.default"),
        """\
# aten.unfold.default(float32[5, 7, 4], 1, 2, 3)
v1 = as_strided(v0, [5, 2, 4, 2], [28, 12, 1, 4])
return v1""",
    )


def test_view_as_complex_copy():
    assert_expected_inline(
        listing("aten.view_as_complex_copy.default"),
        """\
# aten.view_as_complex_copy.default(float32[4, 2])
v1 = view_as_complex(v0)
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
    )


def test_view_as_real_copy():
    assert_expected_inline(
        listing("aten.view_as_real_copy.default"),
        """\
# aten.view_as_real_copy.default(complex64[3, 5])
v1 = view_as_real(v0)
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
    )


def test_view_copy():
    assert_expected_inline(
        listing("aten.view_copy.default"),
        """\
# aten.view_copy.default(float32[5, 7, 4], [4, 35])
v1 = view(v0, [4, 35])
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
    )
