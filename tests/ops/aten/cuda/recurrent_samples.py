from tests.sampling import call, samples

GATES = (1, 1, 4, 3)


def layers(
    m, mode, count=1, sides=1, biases=True, projection=0, first=False, sizes=(), dropout=0.0
):
    """The arguments of `_cudnn_rnn`."""
    steps, batch, features, hidden = (max(n, 1) for n in (m.c, m.a, m.b, m.e))
    hidden, batch = hidden + projection, sizes[0] if sizes else batch
    rows, width, weights = GATES[mode] * hidden, projection or hidden, []
    for i in range(count * sides):
        shapes = [(rows, features if i < sides else sides * width), (rows, width)]
        shapes += [(rows,)] * 2 * biases + [(width, hidden)] * bool(projection)
        weights += [m(*shape, low=-0.5, high=0.5, finite=True) for shape in shapes]
    leading = (sum(sizes),) if sizes else (batch, steps) if first else (steps, batch)
    states = m(count * sides, batch, width), m(count * sides, batch, hidden) if mode == 2 else None
    form = (mode, hidden, projection, count, first, dropout, True, sides == 2, list(sizes), None)
    return m(*leading, features), weights, len(shapes), None, *states, *form


@samples("aten._cudnn_rnn", reaches="aten._cudnn_rnn_backward")
def rnn(m):
    yield call(*layers(m, 2))
    yield call(*layers(m, 0, biases=False, first=True))
    yield call(*layers(m, 3, count=2, sides=2, sizes=(3, 3, 2, 1)))
    yield call(*layers(m, 1, count=2))
    yield call(*layers(m, 2, sides=2, projection=2, first=True))


def cell(m, gates):
    tensors = m(m.a, gates * m.b), m(m.a, gates * m.b), m(m.a, m.b)
    yield call(*tensors, m(gates * m.b), m(gates * m.b))
    yield call(*tensors)


samples("aten._thnn_fused_lstm_cell", reaches="aten._thnn_fused_lstm_cell_backward_impl")(
    lambda m: cell(m, 4)
)
samples("aten._thnn_fused_gru_cell", reaches="aten._thnn_fused_gru_cell_backward")(
    lambda m: cell(m, 3)
)
