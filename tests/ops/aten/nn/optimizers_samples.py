import math

import torch

from tests.sampling import call, refused, samples


def single(m, value):
    return m.tensor(value, torch.float32)


def weights(m, low=-2.0, finite=False):
    return [m(m.a, m.b, low=low, finite=finite), m(m.c, low=low, finite=finite)]


def steps(m):
    return [single(m, 1), single(m, 30)]


def scalings(m):
    yield {"maximize": False}
    yield {"maximize": True, "grad_scale": single(m, 8), "found_inf": single(m, 0)}
    if m.dtype.is_floating_point:  # a kernel that skips the step does not see the dtype
        yield {"maximize": False, "grad_scale": single(m, 8), "found_inf": single(m, 1)}


def with_tensor_lr(calls):
    return lambda m: (call(*a, **k | {"lr": single(m, k["lr"])}) for a, k in calls(m))


@samples("aten._fused_adam.default", "aten._fused_adamw.default")
def adam(m):
    rates = {"lr": 0.1, "beta2": 0.999, "eps": 1e-8}
    for i, scaling in enumerate(scalings(m)):
        for amsgrad in (False, True):
            # The kernel's maximum keeps or drops a NaN by its place in memory.
            grads, squares = weights(m, finite=amsgrad), weights(m, 0, finite=amsgrad)
            state = grads, weights(m), squares, weights(m, 0, True) if amsgrad else [], steps(m)
            varied = {"beta1": 0.0 if i and amsgrad else 0.9, "weight_decay": 0.2 * (not amsgrad)}
            yield call(weights(m), *state, amsgrad=amsgrad, **rates, **varied, **scaling)


@samples("aten._fused_sgd.default")
def sgd(m):
    kinds = [(0.9, True, False), (0.9, False, False), (0.9, False, True), (0.0, False, False)]
    for scaling in scalings(m):
        for momentum, nesterov, first in kinds:
            options = {"momentum": momentum, "nesterov": nesterov, "is_first_step": first}
            rates = {"lr": 0.1, "weight_decay": 0.2 * nesterov, "dampening": 0.25}
            state = weights(m) if momentum else []
            yield call(weights(m), weights(m), state, **options, **rates, **scaling)


@samples("aten._fused_adagrad.default")
def adagrad(m):
    for i, scaling in enumerate(scalings(m)):
        rates = {"lr": 0.1, "lr_decay": 0.1, "weight_decay": 0.2 * i, "eps": 1e-10}
        yield call(weights(m), weights(m), weights(m, 0), steps(m), **rates, **scaling)


samples("aten._fused_adam.tensor_lr", "aten._fused_adamw.tensor_lr")(with_tensor_lr(adam))
samples("aten._fused_sgd.tensor_lr")(with_tensor_lr(sgd))
samples("aten._fused_adagrad.tensor_lr")(with_tensor_lr(adagrad))


@refused("aten._fused_adam.default")
def short_lists(m):
    (first, second, *rest), options = next(adam(m))
    yield "grads must hold 2", call(first, second[:1], *rest, **options)


@samples("aten._amp_foreach_non_finite_check_and_unscale")
def unscalings(m):
    yield call(weights(m), single(m, 0), single(m, 0.25))
    yield call(weights(m), single(m, [1]), single(m, [1]))
    for bad in (math.inf, math.nan):
        yield call([m(m.a), m.tensor([1, bad])], single(m, 0), single(m, 0.5))


@samples("aten._amp_update_scale")
def scale_updates(m):
    for scale, streak, found in [(8, 0, 0), (8, 2, 0), (8, 2, 1), (8, 1, 1), (3e38, 2, 0)]:
        yield call(m.tensor(scale), m.ints(streak, torch.int32), single(m, found), 2.0, 0.5, 3)
    yield call(m.tensor([8]), m.ints([2], torch.int32), single(m, [0]), 2.0, 0.5, 3)
