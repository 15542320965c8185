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


def test_new_empty_strided():
    assert_expected_inline(
        listing("aten.new_empty_strided.default"),
        """\
# aten.new_empty_strided.default(float32[2], [3, 5], [1, 3], dtype=None)
v1 = empty_strided([3, 5], [1, 3], dtype=float32)
return v1""",
    )
