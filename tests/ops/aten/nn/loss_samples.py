import itertools
import math

import torch

from tests.ops.aten.inputs import pair
from tests.sampling import call, opinfo, refused, samples

opinfo("nn.functional.mse_loss", "aten.mse_loss", "aten.mse_loss_backward")
opinfo("nn.functional.huber_loss", "aten.huber_loss", "aten.huber_loss_backward")
opinfo("nn.functional.smooth_l1_loss", "aten.smooth_l1_loss", "aten.smooth_l1_loss_backward")
opinfo("nn.functional.nll_loss", "aten.nll_loss_forward", "aten.nll_loss_backward")
opinfo("nn.functional.nll_loss", "aten.nll_loss2d_forward", "aten.nll_loss2d_backward")
opinfo("nn.functional.binary_cross_entropy", "aten.binary_cross_entropy")


def class_scores(m, *extra):
    for reduction, weighted, ignored in itertools.product((1, 0, 2), (True, False), (1, -100)):
        weight = m(m.b, low=0.5) if weighted else None
        yield call(m(m.a, m.b, *extra), m.index(m.b, m.a, *extra), weight, reduction, ignored)
    target = m.index(2, 2, *extra, low=1)
    yield call(m(2, 3, *extra), target, None, 1, 1)
    yield call(m(2, 3, *extra), target, m.tensor([math.inf, 1, math.nan]), 0, -100)
    yield call(m(2, 3, *extra), target, m.tensor([1, 0, 2]), 1, -100)


@samples("aten.mse_loss", reaches="aten.mse_loss_backward")
def pairs(m):
    for reduction in (1, 0, 2):
        yield call(m(m.a, m.b, m.c, m.d), m(m.a, m.b, m.c, m.d), reduction)
        yield call(m(m.a, m.b), m(m.b), reduction)
        yield call(m(), m(), reduction)
        yield call(m(0, m.b), m(0, m.b), reduction)
    yield call(m(m.b), m(m.a, m.b))
    yield call(m(m.a, m.b), m(m.a, m.b, dtype=torch.float64), 0)


@samples("aten.huber_loss", reaches="aten.huber_loss_backward")
@samples("aten.smooth_l1_loss", reaches="aten.smooth_l1_loss_backward")
def pairs_with_a_knee(m):
    yield from pairs(m)
    yield call(m.tensor([0, 0.5, -0.5, 2]), m.tensor([0, 0, 0, 0]), 0, 0.5)


@samples("aten.smooth_l1_loss", reaches="aten.smooth_l1_loss_backward")
def plain_l1(m):
    yield call(m.tensor([0, 0.5, -0.5]), m.tensor([0, 0, 0]), 2, 0.0)


@samples("aten.nll_loss_forward", reaches="aten.nll_loss_backward")
def class_rows(m):
    yield from class_scores(m)
    yield call(m(m.b), m.index(m.b), m(m.b, low=0.5), 0, -100)
    yield call(m(m.b), m.index(m.b, 1), None, 1, -100)
    yield call(m(m.a, m.b), m.index(m.b, m.a, dtype=torch.uint8), None, 1, -100)


@samples("aten.nll_loss2d_forward", reaches="aten.nll_loss2d_backward")
def class_maps(m):
    yield from class_scores(m, m.c, m.d)


@refused("aten.mse_loss", "aten.huber_loss", "aten.smooth_l1_loss")
def bad_pairs(m):
    yield "target", call(m(2, 3), m(4))
    yield "self", call(m.ints([1]), m.ints([1]))


@refused("aten.huber_loss", "aten.smooth_l1_loss")
def bad_knee(m):
    yield "(beta|delta)", call(m(3), m(3), 1, -1.0)


@refused("aten.nll_loss_forward")
def bad_class_rows(m):
    yield "target", call(m(2, 3), m.ints([0, 3]), None, 1, -100)
    yield "target", call(m(2, 3), m.ints([0, -1]), None, 0, -100)
    yield "target", call(m(2, 3), m.ints([0, 1], torch.int32), None, 1, -100)
    yield "target", call(m(3), m.ints([0, 1]), None, 1, -100)
    yield "weight", call(m(2, 3), m.ints([0, 1]), m(2), 1, -100)
    yield "weight", call(m(2, 3), m.ints([0, 1]), m(3).double(), 1, -100)


@refused("aten.nll_loss2d_forward")
def bad_class_maps(m):
    yield "target", call(m(1, 3, 1, 2), m.ints([[[0, 3]]]), None, 1, -100)
    yield "self", call(m(1, 3, 2), m.ints([[[0, 1]]]), None, 1, -100)
    yield "weight", call(m(1, 3, 1, 2), m.ints([[[0, 1]]]), m(1), 1, -100)


@samples("aten.binary_cross_entropy", reaches="aten.binary_cross_entropy_backward")
def probabilities(m):
    x, y = (m(m.a, m.b, low=0.01, high=0.99, finite=True) for _ in range(2))
    yield call(x, y, m(m.b), 0)
    yield call(m.tensor([0, 1, 1]), m.tensor([0, 0, 1]))


@refused("aten.binary_cross_entropy")
def bad_probabilities(m):
    yield "target", call(m.tensor([0.5]), m.tensor([2]))
    yield "self", call(m.tensor([-0.5]), m.tensor([1]))


@samples("aten.binary_cross_entropy_with_logits")
def logits(m):
    yield call(*pair(m))
    weights = m(m.a, m.b, finite=True), m(m.b, low=0, finite=True)
    yield call(m(m.a, m.b, finite=True), m(m.a, m.b, low=0, high=1, finite=True), *weights, 0)
