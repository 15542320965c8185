import copy
from functools import partial

import pytest
import torch
from torch import optim

import decomps
from tests.training.twins import (
    Regression,
    assert_alike,
    assert_trains_as_eager,
    close,
    eager_step,
    pairs,
    sgd,
)


class Lion(optim.Optimizer):
    def __init__(self, parameters):
        super().__init__(parameters, {"lr": 0.01})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                if not self.state[p]:
                    self.state[p]["average"] = torch.zeros_like(p)
                average = self.state[p]["average"]
                p.add_(average.lerp(p.grad, 0.1).sign(), alpha=-group["lr"])
                average.lerp_(p.grad, 0.01)


def two_groups(parameters):
    groups = [{"params": parameters[:2], "lr": 0.03}, {"params": parameters[2:], "weight_decay": 0}]
    return optim.AdamW(groups, lr=0.01, weight_decay=0.2)


OPTIMIZERS = {
    "SGD": optim.SGD,
    "SGD with dampening": partial(optim.SGD, lr=0.1, momentum=0.9, dampening=0.3),
    "Nesterov": partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
    "fused SGD": partial(optim.SGD, lr=0.1, momentum=0.9, fused=True),
    "Adam": optim.Adam,
    "AMSGrad": partial(optim.Adam, lr=0.05, amsgrad=True, weight_decay=0.1, maximize=True),
    "Adam with a tensor for a rate": lambda p: optim.Adam(p, lr=torch.tensor(0.01)),
    "foreach AdamW": partial(optim.AdamW, lr=0.05, foreach=True),
    "fused AdamW": partial(optim.AdamW, lr=0.05, fused=True),
    "two groups": two_groups,
    "some parameters": lambda parameters: sgd(parameters[2:]),
    "Adagrad": partial(optim.Adagrad, lr_decay=0.1, initial_accumulator_value=0.5),
    "RMSprop": optim.RMSprop,
    "centred RMSprop": partial(optim.RMSprop, centered=True, momentum=0.5),
    "Adadelta": optim.Adadelta,
    "Adamax": optim.Adamax,
    "NAdam": optim.NAdam,
    "RAdam": optim.RAdam,
    "a user's own": Lion,
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_it_takes_eagers_steps(name):
    assert_trains_as_eager(Regression(), pairs(7), OPTIMIZERS[name])


@pytest.mark.parametrize("name", ["SGD with dampening", "fused AdamW", "Adagrad", "NAdam"])
def test_it_goes_on_from_steps_in_eager(name):
    assert_trains_as_eager(Regression(), pairs(), OPTIMIZERS[name], head_start=2)


def test_float64_keeps_its_digits():
    model, batches = Regression().double(), pairs(dtype=torch.float64)
    twin = copy.deepcopy(model)
    step = decomps.training_step(model, batches[0], optim.Adam(model.parameters(), lr=0.1))
    run, state, optimizer = step.program.module(), step.state, optim.Adam(twin.parameters(), lr=0.1)
    for batch in batches:
        loss, state = run(state, *batch)
        assert loss.item() == pytest.approx(eager_step(twin, optimizer, batch).item(), rel=1e-12)


def both(make_optimizer):
    twin = copy.deepcopy(model := Regression())
    return model, make_optimizer(model.parameters()), twin, make_optimizer(twin.parameters())


def test_a_schedule_needs_no_new_export():
    model, optimizer, twin, twin_optimizer = both(partial(optim.AdamW, lr=0.1))
    optim.lr_scheduler.LambdaLR(optimizer, lambda i: i / 4)
    schedule = optim.lr_scheduler.LambdaLR(twin_optimizer, lambda i: i / 4)
    step = decomps.training_step(model, pairs()[0], optimizer)
    run, state = step.program.module(), step.state
    for i, batch in enumerate(pairs()):
        _, state = run(state | {"optimizer.group0.lr": torch.tensor(0.1 * i / 4)}, *batch)
        eager_step(twin, twin_optimizer, batch)
        schedule.step()
    step.load(state)
    assert_alike(model, optimizer, twin, twin_optimizer)
    assert optimizer.param_groups[0]["lr"] == pytest.approx(0.075)


@pytest.mark.parametrize("name", ["SGD with dampening", "foreach AdamW"])
@pytest.mark.parametrize(("limit", "every"), [(0.1, 1), (None, 3), (0.1, 2), (100.0, 1)])
def test_clipping_and_accumulation(name, limit, every):
    model, optimizer, twin, twin_optimizer = both(OPTIMIZERS[name])
    step = decomps.training_step(
        model, pairs()[0], optimizer, max_grad_norm=limit, accumulate=every
    )
    run, state = step.program.module(), step.state
    for i, batch in enumerate(pairs(7), 1):
        loss, state = run(state, *batch)
        close(loss, want := twin(*batch))
        (want / every).backward()
        if i % every == 0:
            torch.nn.utils.clip_grad_norm_(twin.parameters(), limit or torch.inf)
            twin_optimizer.step()
            twin_optimizer.zero_grad()
    step.load(state)
    assert_alike(model, optimizer, twin, twin_optimizer)
    close([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()])


def test_without_an_optimizer_it_gives_the_gradients():
    model, batch = Regression(), pairs()[0]
    model.layers[0].bias.requires_grad_(False)
    step = decomps.training_step(model, batch)
    loss, state, gradients = step.program.module()(step.state, *batch)
    close(loss, want := model(*batch))
    want.backward()
    close(gradients, {name: p.grad for name, p in model.named_parameters() if p.requires_grad})
    close(state, model.state_dict())


def test_a_hook_of_the_optimizer_is_part_of_the_step():
    def clamp(optimizer, *_):
        for p in optimizer.param_groups[0]["params"]:
            p.data.clamp_(-0.2, 0.2)

    def hooked(parameters):
        (optimizer := sgd(parameters)).register_step_post_hook(clamp)
        return optimizer

    assert_trains_as_eager(Regression(), pairs(), hooked)


def test_a_parameter_that_joined_late_keeps_its_own_count():
    def with_a_late_bias(parameters):
        optimizer = torch.optim.Adam(parameters, lr=0.1)
        for _ in range(3):
            for parameter in parameters[:-1]:
                parameter.grad = torch.ones_like(parameter)
            optimizer.step()
        return optimizer

    step = assert_trains_as_eager(Regression(), pairs(), with_a_late_bias)
    counts = {name: count.item() for name, count in step.state.items() if name.endswith(".step")}
    assert counts == {"optimizer.step": 3 + 4, "optimizer.layers.2.bias.step": 4}


@pytest.mark.parametrize(
    "make",
    [
        lambda p: torch.optim.SGD(p, lr=0.1, momentum=0.9, nesterov=True, weight_decay=0.1),
        lambda p: torch.optim.AdamW(p, weight_decay=0.1),
        lambda p: torch.optim.RMSprop(p, momentum=0.9, weight_decay=0.1),
    ],
)
def test_a_schedule_of_momentum_and_weight_decay_is_followed(make):
    torch.manual_seed(0)
    twin = copy.deepcopy(model := Regression())
    optimizer, own = make(model.parameters()), make(twin.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(own, 0.05, total_steps=6, base_momentum=0.3)
    step = decomps.training_step(model, pairs()[0], optimizer)
    run, state, group = step.program.module(), step.state, own.param_groups[0]
    for batch in pairs(5):
        group["weight_decay"] *= 2
        for name in group.keys() & {"lr", "momentum", "betas", "weight_decay"}:
            state[f"optimizer.group0.{name}"] = torch.tensor(group[name])
        _, state = run(state, *batch)
        eager_step(twin, own, batch)
        schedule.step()
    step.load(state)
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-5)
    assert optimizer.param_groups[0]["weight_decay"] == pytest.approx(3.2)


def test_an_optimizer_that_needs_numbers_keeps_its_settings_fixed():
    class Branching(torch.optim.SGD):
        def step(self):
            assert self.param_groups[0]["momentum"] > 0.5
            super().step()

    model = Regression()
    with pytest.warns(UserWarning, match="all but the learning rate are fixed"):
        step = decomps.training_step(model, pairs()[0], Branching(model.parameters(), momentum=0.9))
    assert [name for name in step.state if "group" in name] == ["optimizer.group0.lr"]


def test_load_changes_what_is_saved_and_the_seed_of_the_next_step():
    model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 4))
    arguments = model, pairs()[0], torch.optim.SGD(model.parameters(), lr=0.1)
    step = decomps.training_step(*arguments, loss=torch.nn.MSELoss())
    _, state = step.program.module()(step.state, *pairs()[0])
    with pytest.raises(decomps.TrainingError, match=r"lacks 1\.bias"):
        step.load({name: t for name, t in state.items() if name != "1.bias"})
    step.load({name: t for name, t in state.items() if name != "optimizer.group0.lr"})
    torch.testing.assert_close(step.state, state)
    again = decomps.training_step(*arguments, loss=torch.nn.MSELoss())
    assert again.state["random.key"][0] != state["random.key"][0]
