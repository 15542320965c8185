import torch

from tests.sampling import call, refused, samples

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def layers(m):
    """The cell, its gates, the size of its state, its weight, projection and mask."""
    for length, is_masked in ((m.b, False), (m.a, True)):
        active = m(length, m.a, dtype=torch.bool) if is_masked else None
        for cell, count in GATES.items():
            size, weight = m.c * (1 + (cell == "lstm")), m(count * m.c, m.c, low=-0.5, high=0.5)
            yield cell, m(length, m.a, count * m.c), size, weight, None, active
        yield "lstm", m(length, m.a, 4 * m.c), 2 + m.c, m(4 * m.c, 2), m(2, m.c), active


@samples("metas.recurrence")
def recurrences(m):
    for i, (cell, gates, size, weight, *rest) in enumerate(layers(m)):
        yield call(cell, gates, m(m.a, size), weight, None if i % 3 else m(len(weight)), *rest)


@samples("metas.recurrence_backward")
def backwards(m):
    for cell, gates, size, *rest in layers(m):
        grad, previous = m(len(gates), m.a, size), m(len(gates), m.a, size)
        yield call(cell, grad, gates, m(*gates.shape), previous, *rest)


@samples("aten._pack_padded_sequence")
def packings(m):
    yield call(m(5, 3, m.c), m.ints([4, 2, 2]), False)
    yield call(m(3, 4, m.a, m.b), m.ints([4, 4, 1]), True)
    yield call(m(2, 1), m.ints([1]), False)


@refused("aten._pack_padded_sequence")
def bad_packings(m):
    yield "greater than 0", call(m(5, 3, 2), m.ints([4, 2, 0]), False)
    yield "sorted", call(m(5, 3, 2), m.ints([2, 4, 1]), False)
