"""Embeddings with `sparse=True`, under the optimizers that take their gradients."""

import copy
import functools

import pytest
import torch
from torch import nn
from torch.optim import SGD, Adagrad, SparseAdam
from torch.utils._pytree import tree_map_only

import decomps
from tests.helpers import leftovers, needs
from tests.training.twins import close, eager_step

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")

OPTIMIZERS = {
    "momentum": functools.partial(SGD, lr=0.1, momentum=0.9),
    "nesterov": functools.partial(SGD, lr=0.1, momentum=0.9, nesterov=True),
    "adagrad": functools.partial(Adagrad, lr=0.1, lr_decay=0.1),
    "sparse adam": functools.partial(SparseAdam, lr=0.1),
    "sparse adam, maximising": functools.partial(SparseAdam, betas=(0.0, 0.9), maximize=True),
}
# Rows come and go. The last column has no weight in the loss, but its rows are looked up.
BATCHES = [
    (torch.tensor(ids),)
    for ids in ([[0, 1, 2], [1, 6, 3]], [[4, 4, 0], [6, 2, 1]], [[3, 0, 4], [0, 1, 2]])
]


class Tables(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(7, 3, padding_idx=-1, sparse=True)
        self.bags = nn.EmbeddingBag(7, 3, mode="mean", sparse=True)

    def forward(self, ids):
        self.words(6 - ids)  # the loss does not depend on this
        words = self.words(ids) * torch.tensor([1.0, 2.0, 0.0])[:, None]
        return (words.sum(1) * self.bags(ids) + self.words(ids[:, 0] // 2)).sin().sum()


def dense_state(optimizer):
    return tree_map_only(torch.Tensor, torch.Tensor.to_dense, optimizer.state_dict()["state"])


@pytest.mark.parametrize("head_start", [0, 1])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_steps_as_eager(name, head_start):
    twin = copy.deepcopy(model := Tables())
    pairs = [(m, OPTIMIZERS[name](list(m.parameters()))) for m in (model, twin)]
    for pair in pairs * head_start:
        eager_step(*pair, BATCHES[2])
    step = decomps.training_step(model, BATCHES[0], pairs[0][1])
    run, state = step.program.module(), step.state
    for batch in BATCHES:
        loss, state = run(state, *batch)
        close(loss, eager_step(*pairs[1], batch))
    step.load(state)
    for pair in pairs:
        eager_step(*pair, BATCHES[0])
    close(model.state_dict(), twin.state_dict())
    close(dense_state(pairs[0][1]), dense_state(pairs[1][1]))


class Tied(Tables):
    def forward(self, ids):
        return super().forward(ids) + self.words.weight.sum()


def test_nesterov_goes_on_in_eager_with_a_table_that_also_gets_a_dense_gradient():
    twin = copy.deepcopy(model := Tied())
    pairs = [(m, OPTIMIZERS["nesterov"](m.parameters())) for m in (model, twin)]
    step = decomps.training_step(model, BATCHES[0], pairs[0][1])
    step.load(step.program.module()(step.state, *BATCHES[0])[1])
    eager_step(*pairs[1], BATCHES[0])
    for pair in pairs:
        eager_step(*pair, BATCHES[1])
    close(model.state_dict(), twin.state_dict())


def test_sparse_adam_refuses_a_table_that_also_gets_a_dense_gradient():
    model = Tied()
    with pytest.raises(decomps.TrainingError, match="does not support dense gradients"):
        decomps.training_step(model, BATCHES[0], SparseAdam(model.parameters()))


def test_sparse_adam_does_not_accumulate():
    model = Tables()
    with pytest.raises(decomps.TrainingError, match="SparseAdam cannot accumulate"):
        decomps.training_step(model, BATCHES[0], SparseAdam(model.parameters()), accumulate=2)


@pytest.mark.slow
def test_the_step_lowers_to_core_aten():
    model = Tables()
    step = decomps.training_step(model, BATCHES[0], Adagrad(model.parameters()))
    assert not leftovers(decomps.lower(step.program).graph_module)


@pytest.mark.slow
@pytest.mark.parametrize(
    "target",
    [pytest.param(name, marks=needs(name)) for name in ("onnxruntime", "executorch", "iree")],
)
def test_sparse_adam_runs_on(target):
    model = Tables()
    step = decomps.training_step(model, BATCHES[0], SparseAdam(model.parameters(), lr=0.1))
    report = decomps.check(step, BATCHES, target=target)
    assert report.ok, report
