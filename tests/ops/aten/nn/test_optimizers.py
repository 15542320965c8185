"""The in-place ops of the fused optimizers, as users reach them."""

import pytest
import torch
from torch.testing import assert_close

import decomps
from tests.helpers import compiled, exported, leftovers
from tests.runtimes.running import every_runtime
from tests.runtimes.test_runtimes import assert_runs

pytestmark = pytest.mark.slow


def updates(weight, grad, lr):
    """Each optimizer in turn, between the two ops of a `GradScaler`."""
    weights, grads, steps = [weight.clone()], [grad.clone()], [torch.full((), 3.0)]
    means, squares = [weight.cos()], [weight.square()]
    scale, streak, found = torch.full((), 4.0), torch.ones((), dtype=torch.int32), torch.zeros(())
    torch._amp_foreach_non_finite_check_and_unscale_(grads, found, 1 / scale)
    common = {"weight_decay": 0.1, "maximize": False, "found_inf": found}
    adam = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, **common}
    torch._fused_adam_(weights, grads, means, squares, [], steps, lr=0.1, **adam)
    torch._fused_adamw_(weights, grads, means, squares, [], steps, lr=lr, **adam)
    sgd = {"dampening": 0.0, "nesterov": False, "is_first_step": False, **common}
    torch._fused_sgd_(weights, grads, means, momentum=0.9, lr=lr, **sgd)
    torch._fused_sgd_(weights, grads, [], momentum=0.0, lr=0.1, **sgd)
    torch._fused_adagrad_(weights, grads, squares, steps, lr=0.1, lr_decay=0.1, eps=1e-8, **common)
    torch._amp_update_scale_(scale, streak, found, 2.0, 0.5, 2)
    return weights[0], means[0], squares[0], scale, streak


def calls():
    weight, lr = torch.randn(3, 4), torch.tensor(0.05)
    return (weight, torch.randn(3, 4), lr), (weight, torch.full((3, 4), torch.inf), lr)


def test_they_compile_to_core_aten():
    run, graphs = compiled(updates, dynamic=True)
    for inputs in calls():
        assert_close(run(*inputs), updates(*inputs))
    assert len(graphs) == 1 and not leftovers(*graphs)


def test_an_exported_program_lowers():
    lowered = decomps.lower(exported(updates, *calls()[0]))
    assert not leftovers(lowered.graph_module)
    for inputs in calls():
        assert_close(lowered.module()(*inputs), updates(*inputs))


@every_runtime
def test_they_run_on_a_runtime(runtime):
    assert_runs(runtime, exported(updates, *calls()[0]), updates, *calls())
