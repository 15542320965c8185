"""When an iteration is a loop, is unrolled, or is declined."""

import pytest
import torch
import torch.nn.functional as F
from torch import linalg

import decomps
from decomps.core import graphs
from decomps.core.diagnostics import recording
from tests.helpers import leftovers
from tests.ops.aten.linalg.matrices import has_loop


def ctc(a):
    frames = a.shape[0]
    return F.ctc_loss(a[:, None].log_softmax(-1), a.new_ones(1, 2).long(), [frames], [2])


LOOPING = [linalg.inv, linalg.det, linalg.cholesky, linalg.qr, linalg.eigvalsh, linalg.svdvals, ctc]


@pytest.mark.slow
@pytest.mark.parametrize("op", LOOPING)
def test_loops_and_unrolling(op):
    def trace(size, **options):
        with recording() as diagnostics:
            return graphs.trace(
                op, [torch.eye(size)], decomps.table(**options)
            ), diagnostics.declined

    assert not has_loop(trace(3)[0])
    small, large = trace(9)[0], trace(40)[0]
    assert has_loop(small) and len(small.graph.nodes) == len(large.graph.nodes)
    unrolled, declined = trace(5, unroll=5)
    assert not (has_loop(unrolled) or leftovers(unrolled) or declined)
    a = 0.1 * torch.randn(5, 5) + torch.eye(5)
    torch.testing.assert_close(unrolled(a), op(a))
    kept, declined = trace(6, unroll=5)
    assert not has_loop(kept) and leftovers(kept)
    assert "a loop of 6 steps, and unroll is 5" in " ".join(map(str, declined.values()))


@pytest.mark.parametrize(
    "op", [torch.gcd, lambda a, b: torch.special.legendre_polynomial_p(a / 9, b)]
)
def test_a_loop_of_unknown_length_is_declined(op):
    a, b = torch.tensor([4, 6]), torch.tensor([2, 9])
    graph = graphs.trace(op, [a, b], decomps.table(unroll=8))
    assert not has_loop(graph)
    torch.testing.assert_close(graph(a, b), op(a, b))


@pytest.mark.parametrize(
    ("limit", "error"), [(True, TypeError), ("8", TypeError), (-1, ValueError)]
)
def test_a_bad_limit_is_refused(limit, error):
    with pytest.raises(error, match="unroll must"):
        decomps.table(unroll=limit)
