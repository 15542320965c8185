"""Quantisation-aware training, beside eager."""

import copy

import pytest
import torch
from torch import nn
from torch.ao import quantization as ao

import decomps
from tests.helpers import compiled, leftovers, needs
from tests.training.twins import Regression, assert_trains_as_eager, close, eager_step, pairs

pytestmark = pytest.mark.slow


def observed():
    """The state of the channels' observer gets its size in the first call."""
    by_channel = ao.FusedMovingAvgObsFakeQuantize(
        ao.MovingAveragePerChannelMinMaxObserver,
        quant_min=-128,
        quant_max=127,
        dtype=torch.qint8,
        qscheme=torch.per_channel_symmetric,
    )
    model = Regression()
    model.layers.insert(1, ao.FusedMovingAvgObsFakeQuantize())
    model.layers.insert(1, by_channel)
    return model


def test_a_step_moves_the_observers():
    assert_trains_as_eager(observed(), pairs(), head_start=1)


def test_compiled_observers_follow_their_switches():
    model, batches = observed(), pairs()
    model(*batches[0])
    twin = copy.deepcopy(model)
    run, graphs = compiled(torch._dynamo.dont_skip_tracing(model.forward))
    switches = [
        ao.enable_observer,
        ao.disable_fake_quant,
        ao.disable_observer,
        ao.enable_fake_quant,
    ]
    for batch, switch in zip(batches, switches, strict=True):
        for each, forward in [(model, run), (twin, twin)]:
            each.apply(switch)
            forward(*batch).backward()
        close(model.state_dict(), twin.state_dict())
        close(*([p.grad for p in each.parameters()] for each in (model, twin)))
    assert not leftovers(*graphs)


@needs("torchao")
def test_torchao_s_fake_quantisers_train_beside_its_frozen_weights():
    import torchao.quantization as torchao
    from torchao.quantization.qat import Float8FakeQuantizeConfig, IntxFakeQuantizeConfig, QATConfig

    configs = [
        QATConfig(
            activation_config=IntxFakeQuantizeConfig(torch.int8, "per_token", is_symmetric=False),
            weight_config=IntxFakeQuantizeConfig(torch.int4, group_size=2),
        ),
        QATConfig(weight_config=Float8FakeQuantizeConfig()),
        torchao.Int8WeightOnlyConfig(),
        torchao.IntxWeightOnlyConfig(torch.int4, torchao.PerGroup(2)),
        torchao.Float8WeightOnlyConfig(),
    ]
    model = Regression()
    for place, config in enumerate(configs):
        torchao.quantize_(layer := nn.Sequential(nn.Linear(4, 4)), config)
        model.layers.insert(place, layer)
    run, graphs = compiled(model)
    batch, trained = pairs()[0], [p for p in model.parameters() if p.requires_grad]
    close(*(torch.autograd.grad(forward(*batch), trained) for forward in (run, model)))
    assert not leftovers(*graphs)
    del model.layers[2:5]
    assert_trains_as_eager(model, pairs(2))


def test_observers_that_have_not_run_need_no_head_start():
    model, batches = observed(), pairs()
    twin = copy.deepcopy(model)
    step = decomps.training_step(model, batches[0], torch.optim.SGD(model.parameters(), lr=0.1))
    assert decomps.check(step, batches).ok
    assert decomps.check(model, batches[0]).ok
    close(model.state_dict(), twin.state_dict())
    run, state, optimizer = (
        step.program.module(),
        step.state,
        torch.optim.SGD(twin.parameters(), lr=0.1),
    )
    for batch in batches:
        loss, state = run(state, *batch)
        close(loss, eager_step(twin, optimizer, batch))
    step.load(state)
    close(model.state_dict(), twin.state_dict())


def test_compile_leaves_an_observer_s_first_call_to_its_kernel():
    twin = copy.deepcopy(model := observed())
    run, _ = compiled(torch._dynamo.dont_skip_tracing(model.forward), fullgraph=False)
    for batch in pairs(2):
        close(run(*batch), twin(*batch))
    close(model.state_dict(), twin.state_dict())
