"""A jagged recommender that imports only torch, for tests that run in other interpreters."""

import torch
import torch.nn.functional as F


class Recommender(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.items = torch.nn.Embedding(20, 4)
        self.position = torch.nn.Parameter(torch.randn(6, 4))
        self.head = torch.nn.Linear(4, 20)

    def forward(self, ids, lengths, order, target):
        ops = torch.ops.fbgemm
        values, lengths = ops.jagged_index_select(self.items(ids), lengths, order)
        offsets = ops.asynchronous_complete_cumsum(lengths)
        context = self.position.expand(order.shape[0], 6, 4)
        padded = ops.jagged_dense_elementwise_add(values, [offsets], context)
        values = ops.jagged_dense_elementwise_mul(values, [offsets], padded.tanh())[0]
        weights = ops.jagged_softmax(values, offsets, 6)[0]
        return F.cross_entropy(
            self.head(ops.jagged_jagged_bmm(weights, values, offsets, 6).mean(1)), target
        )


def batch(lengths=(3, 0, 5, 2)):
    order = torch.tensor([2, 2, 0, 1, 3])
    return torch.arange(sum(lengths)) * 7 % 20, torch.tensor(lengths), order, order + 3


def losses(model, run, steps=8):
    optimizer, history = torch.optim.SGD(model.parameters(), lr=0.5), []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = run(*batch())
        loss.backward()
        optimizer.step()
        history.append(loss.item())
    return history
