"""The graphs that are short enough to read. EXPECTTEST_ACCEPT=1 rewrites them."""

from expecttest import assert_expected_inline

from tests.graphs import listing, on_the_pinned_torch

pytestmark = on_the_pinned_torch


def test_efficientzerotensor():
    assert_expected_inline(
        listing("aten._efficientzerotensor.default"),
        """\
# aten._efficientzerotensor.default([3, 5], dtype=torch.float32, device='cpu')
v0 = full([3, 5], 0, dtype=float32)
return v0""",
    )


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


def test_reshape_copy():
    assert_expected_inline(
        listing("aten._reshape_copy.default"),
        """\
# aten._reshape_copy.default(float32[5, 7, 4], [4, 35])
v1 = view(v0, [4, 35])
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
    )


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


def test_as_strided_copy():
    assert_expected_inline(
        listing("aten.as_strided_copy.default"),
        """\
# aten.as_strided_copy.default(float32[4, 5], [2, 3], [1, 2], 1)
v1 = as_strided(v0, [2, 3], [1, 2], 1)
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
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


def test_detach_copy():
    assert_expected_inline(
        listing("aten.detach_copy.default"),
        """\
# aten.detach_copy.default(int64[3, 5])
v1 = alias(v0)
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
    )


def test_empty_permuted():
    assert_expected_inline(
        listing("aten.empty_permuted.default"),
        """\
# aten.empty_permuted.default([3, 5, 4], [1, 2, 0], dtype=torch.float32, device='cpu')
v0 = empty_strided([3, 5, 4], [1, 12, 3], dtype=float32)
return v0""",
    )


def test_exp2():
    assert_expected_inline(
        listing("aten.exp2.default"),
        """\
# aten.exp2.default(float32[3, 5, 4, 7])
v1 = pow.Scalar(2.0, v0)
return v1""",
    )


def test_fft_rfftfreq():
    assert_expected_inline(
        listing("aten.fft_rfftfreq.default"),
        """\
# aten.fft_rfftfreq.default(8, 0.5, device='cpu')
v0 = arange.start_step(0, 5)
v1 = _to_copy(v0, dtype=float32)
v2 = div.Tensor(v1, 4.0)
return v2""",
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


def test_narrow_copy():
    assert_expected_inline(
        listing("aten.narrow_copy.default"),
        """\
# aten.narrow_copy.default(float32[5, 7, 4], 1, -2, 2)
v1 = slice.Tensor(v0, 1, 5, 7)
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
    )


def test_new_empty_strided():
    assert_expected_inline(
        listing("aten.new_empty_strided.default"),
        """\
# aten.new_empty_strided.default(float32[2], [3, 5], [1, 3], dtype=None)
v1 = empty_strided([3, 5], [1, 3], dtype=float32)
return v1""",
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


def test_select_copy_int():
    assert_expected_inline(
        listing("aten.select_copy.int"),
        """\
# aten.select_copy.int(float32[5, 7, 4], 1, -1)
v1 = select.int(v0, 1, -1)
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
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


def test_slice_copy_tensor():
    assert_expected_inline(
        listing("aten.slice_copy.Tensor"),
        """\
# aten.slice_copy.Tensor(float32[5, 7, 4], 1, 1, None, 2)
v1 = slice.Tensor(v0, 1, 1, None, 2)
v2 = clone(v1, memory_format=contiguous_format)
return v2""",
    )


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
