import pytest

from tests.graphs import on_the_pinned_torch
from tools import cuda_ops

pytestmark = pytest.mark.slow


@on_the_pinned_torch
def test_each_op_that_is_left_has_a_reason_and_each_reason_an_op():
    left = cuda_ops.left()
    assert [name for name, reason in left.items() if reason is None] == []
    assert set(left.values()) == set(cuda_ops.REASONS.values())
