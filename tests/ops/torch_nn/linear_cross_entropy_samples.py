import torch

from decomps.core import registry
from tests.sampling import call, opinfo, refused, samples

registry.entries()  # defines the ops
REDUCED = "torch_nn._linear_cross_entropy_batch_chunked"
EACH = f"{REDUCED}_no_reduction"
opinfo("nn.functional.linear_cross_entropy.chunked", REDUCED)
opinfo("nn.functional.linear_cross_entropy.chunked_none", EACH)


def operands(m, rows, is_full=True, ignored=-100):
    classes, features = m.b + 2, m.c + 1
    target = m.index(classes, rows)
    target[1::3] = ignored
    layer = m(rows, features, finite=True), m(classes, features, finite=True), target
    extras = m(classes, finite=True), m(classes, low=0.5, finite=True)
    return *layer, *(extras if is_full else (None, None))


def chunking(m, size):
    return size, "accurate", torch.promote_types(m.dtype, torch.float32)


@samples(REDUCED)
def reductions(m):
    everything, some = (True, True, True, True), (True, False, True, False)
    yield call(*operands(m, m.d), "mean", -100, 0.0, *chunking(m, 4), *everything)
    yield call(*operands(m, 20, False, 1), "sum", 1, 0.0, *chunking(m, 2), *some)
    yield call(*operands(m, m.a, False), "mean", -100, 0.0, *chunking(m, 9), True, *[False] * 3)
    input, weight, target, *extras = operands(m, m.a)
    yield call(input, weight, target * 0, *extras, "mean", 0, 0.0, *chunking(m, 2), *everything)


@samples(EACH)
def rows(m):
    yield call(*operands(m, m.d), -100, *chunking(m, 4))
    yield call(*operands(m, 20, False, 1), 1, *chunking(m, 2))


@refused(EACH)
def bad_targets(m):
    yield "target", call(m(2, 3), m(4, 3), m.ints([0, 4]), None, None, -100, *chunking(m, 4))
