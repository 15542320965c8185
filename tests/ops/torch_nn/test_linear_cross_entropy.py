import pytest
import torch
import torch.nn.functional as F
from torch import nn

import decomps
from metas.ops.torch_nn import LIBRARY
from tests.helpers import assert_same_step, compiled, leftovers
from tests.runtimes.running import every_runtime
from tests.training.twins import sgd

pytestmark = [
    pytest.mark.skipif(not LIBRARY.load(), reason="this torch has no chunked cross entropy"),
    pytest.mark.filterwarnings("ignore::decomps.TargetWarning"),
]


class Head(nn.Module):
    def __init__(self, *reductions, chunk=4):
        super().__init__()
        self.body, self.linear, self.reductions = nn.Linear(3, 3), nn.Linear(3, 11), reductions
        self.options = nn.LinearCrossEntropyOptions(batch_chunk_size=chunk, allow_retain_graph=True)

    def forward(self, x, target):
        operands = (self.body(x), self.linear.weight, target)
        given = {"linear_bias": self.linear.bias, "options": self.options}
        losses = (F.linear_cross_entropy(*operands, reduction=r, **given) for r in self.reductions)
        return sum(loss.square().mean() for loss in losses)


def batch(rows):
    return torch.randn(rows, 3), torch.randint(11, (rows,)).index_fill(0, torch.tensor(1), -100)


@pytest.mark.slow
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_one_pair_of_graphs_serves_any_number_of_rows(reduction):
    model = Head(reduction)
    run, graphs = compiled(model, dynamic=True)
    for rows in (9, 14):
        assert_same_step(run, model, batch(rows), list(model.parameters()))
    assert len(graphs) == 2
    assert not leftovers(*graphs)


@pytest.mark.parametrize(("chunk", "tallest"), [(16, 16), (1, 8)])
def test_the_logits_are_never_whole(chunk, tallest):
    model = Head("mean", "none", chunk=chunk)
    run, graphs = compiled(model, dynamic=False)
    assert_same_step(run, model, batch(64), list(model.parameters()))
    values = [node.meta.get("val") for graph in graphs for node in graph.graph.nodes]
    logits = [v for v in values if isinstance(v, torch.Tensor) and v.shape[1:] == (11,)]
    assert max(len(each) for each in logits) == tallest


@pytest.mark.slow
@every_runtime
def test_it_trains_on_a_runtime(runtime):
    torch.manual_seed(0)
    model = Head("mean", "none")
    step = decomps.training_step(model, batch(7), sgd(model.parameters()))
    report = decomps.check(step, [batch(7) for _ in range(3)], target=runtime)
    assert report.ok, report
