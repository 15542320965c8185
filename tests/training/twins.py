"""Training a model by its step's program, and a copy of it in plain eager."""

import copy

import torch
from torch import nn

import decomps


class Regression(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))

    def forward(self, x, y):
        return nn.functional.mse_loss(self.layers(x), y)


def pairs(count=4, rows=6, dtype=torch.float32):
    source = torch.Generator().manual_seed(1)
    return [
        tuple(torch.randn(rows, width, generator=source, dtype=dtype) for width in (4, 1))
        for _ in range(count)
    ]


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.1, momentum=0.9)


def eager_step(model, optimizer, batch):
    optimizer.zero_grad()
    loss = model(*batch)
    loss.backward()
    optimizer.step()
    return loss.detach()


def close(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=2e-6)


def assert_alike(model, optimizer, twin, twin_optimizer):
    close(model.state_dict(), twin.state_dict())
    close(optimizer.state_dict()["state"], twin_optimizer.state_dict()["state"])


def assert_trains_as_eager(model, batches, make_optimizer=sgd, head_start=0, **options):
    """Eager takes the first `head_start` steps, and one more after the program's."""
    twin = copy.deepcopy(model)
    optimizer, twin_optimizer = (make_optimizer(list(m.parameters())) for m in (model, twin))
    for batch in batches[:head_start]:
        eager_step(model, optimizer, batch)
        eager_step(twin, twin_optimizer, batch)
    step = decomps.training_step(model, batches[0], optimizer, **options)
    run, state = step.program.module(), step.state
    for batch in batches:
        loss, state = run(state, *batch)
        close(loss, eager_step(twin, twin_optimizer, batch))
    step.load(state)
    assert_alike(model, optimizer, twin, twin_optimizer)
    eager_step(model, optimizer, batches[0])
    eager_step(twin, twin_optimizer, batches[0])
    assert_alike(model, optimizer, twin, twin_optimizer)
    return step
