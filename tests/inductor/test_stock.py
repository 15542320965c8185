"""`import metas` and `decomps.install()` are global, so stock Inductor must work beside them."""

import os

import pytest

from tests.helpers import run_python

pytestmark = pytest.mark.slow


def test_stock_inductor_gives_eager_s_results():
    code = """
        import torch, decomps
        import torch.nn.functional as F

        def step(image, kernel, table, ids, lengths):
            x = F.batch_norm(F.conv2d(image, kernel), None, None, training=True)
            x = F.group_norm(F.interpolate(x, scale_factor=2).relu(), 2).mean((2, 3))
            bags = F.embedding_bag(ids, table, mode="max")
            pooled = torch.segment_reduce(bags, "sum", lengths=lengths)
            return F.pdist(F.layer_norm(x + pooled, (4,))).sum()

        torch.manual_seed(0)
        leaves = [torch.randn(s, requires_grad=True) for s in [(3, 2, 6, 6), (4, 2, 3, 3), (9, 4)]]
        inputs = (*leaves, torch.randint(9, (5, 3)), torch.tensor([2, 1, 2]))
        decomps.install()
        got, want = (torch.autograd.grad(f(*inputs), leaves) for f in (torch.compile(step), step))
        torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-4)
    """
    run_python(code, env={**os.environ, "CI": "true"})
