import copy
import random

import pytest
import torch
from torch import nn

import decomps
from tests.training.test_models import MODELS, Formula, layers
from tests.training.twins import Regression, eager_step, pairs, sgd


def same(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0)


def everything(model, optimizer):
    gradients = [p.grad for p in model.parameters()]
    rates = [group["lr"] for group in optimizer.param_groups]
    parts = model.state_dict(), optimizer.state_dict()["state"], gradients, rates
    return copy.deepcopy((*parts, torch.get_rng_state()))


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (lambda out: out, r"must be a scalar, got the shape \[6, 2\]"),
        (lambda out: out.sum().detach(), "needs no gradient"),
        (lambda out: out.argmax(), "needs no gradient"),
        (lambda out: 1.0, "must be a tensor, got float"),
        (lambda out: {"logits": out}, "has logits, but no loss"),
        (lambda out, target: out.sum(), "followed by target"),
        (lambda out: out.sum() * random.random(), "draws from `random`"),
    ],
)
def test_a_bad_loss(loss, cause):
    model = nn.Linear(4, 2)
    optimizer = sgd(model.parameters())
    before = everything(model, optimizer)
    with pytest.raises(decomps.TrainingError, match=cause):
        decomps.training_step(model, torch.ones(6, 4), optimizer, loss=loss)
    same(everything(model, optimizer), before)


@pytest.mark.parametrize(
    ("make", "options", "cause"),
    [
        (lambda _: sgd(Regression().parameters()), {}, "not the model's"),
        (torch.optim.LBFGS, {}, "LBFGS cannot be traced: it takes a closure"),
        (torch.optim.SparseAdam, {}, "SparseAdam does not support dense gradients"),
        (sgd, {"accumulate": 0}, "positive integer"),
        (sgd, {"max_grad_norm": -1}, "must be positive"),
        (lambda _: None, {"accumulate": 2}, "needs an optimizer"),
    ],
)
def test_a_bad_optimizer_or_option(make, options, cause):
    model = Regression()
    with pytest.raises(decomps.TrainingError, match=cause):
        decomps.training_step(model, pairs()[0], make(model.parameters()), **options)


def test_a_tensor_that_is_carried_outside_the_state():
    def carry(m, x):
        m.last = m.last + x.mean()
        return m.a(x) * m.last

    model = Formula(carry, **layers())
    model.last = last = torch.ones(())
    with pytest.raises(decomps.TrainingError, match="carries last from step to step"):
        decomps.training_step(model, pairs()[0])
    assert model.last is last


def test_a_counter_in_python():
    def count(m, x):
        m.calls += 1
        return m.a(x)

    with pytest.warns(UserWarning, match="changes calls, but in every step"):
        decomps.training_step(Formula(count, calls=0, **layers()), pairs()[0])


@pytest.mark.parametrize("head_start", [0, 1])
def test_tracing_and_checking_leave_no_trace(head_start):
    model = MODELS["batch norm"]()
    model.a = nn.Sequential(model.a, nn.Dropout())
    optimizer, batch = torch.optim.AdamW(model.parameters()), pairs()[0]
    for _ in range(head_start):
        eager_step(model, optimizer, batch)
    before, places = everything(model, optimizer), [p.data_ptr() for p in model.parameters()]
    step = decomps.training_step(model, batch, optimizer)
    same(everything(model, optimizer), before)
    model.eval()
    assert decomps.check(step, steps=2).ok
    same(everything(model, optimizer), before)
    assert [p.data_ptr() for p in model.parameters()] == places
    assert not any(module.training for module in model.modules())


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda s, k: s.pop(k), "lacks optimizer.layers.2.bias.exp_avg"),
        (lambda s, k: s.update({k: torch.ones(3)}), r"shape \[1\], got \[3\]"),
        (lambda s, k: s.update({k: torch.ones(1).long()}), "must be torch.float32"),
        (lambda s, k: s.update({k: "text"}), "must be a tensor or an array"),
        (lambda s, k: s.update(other=s[k]), "has other"),
    ],
)
def test_a_load_that_fails_changes_nothing(spoil, cause):
    model, batch = Regression(), pairs()[0]
    step = decomps.training_step(model, batch, optimizer := torch.optim.Adam(model.parameters()))
    _, state = step.program.module()(step.state, *batch)
    spoil(state, "optimizer.layers.2.bias.exp_avg")
    before = everything(model, optimizer)
    with pytest.raises(decomps.TrainingError, match=cause):
        step.load(state)
    same(everything(model, optimizer), before)
