import math

import torch

from tests.sampling import call, opinfo, refused, samples

opinfo("nn.functional.ctc_loss", "aten._ctc_loss.default", "aten._ctc_loss_backward.default")


def log_probs(m, *shape):
    return m.tensor(m(*shape, dtype=torch.float64, finite=True).log_softmax(-1))


@samples("aten._ctc_loss.default", reaches="aten._ctc_loss_backward.default")
def utterances(m):
    frames, classes = m.d + 4, m.e + 2
    labels = m.lengths(m.a)
    heard = [frames - i % 3 for i in range(m.a)]
    scores = log_probs(m, frames, m.a, classes)
    yield call(scores, m.index(classes, m.a, 5, low=1), heard, labels, 0, True)
    yield call(
        scores, m.index(classes - 1, sum(labels), dtype=torch.int32), heard, labels, classes - 1
    )
    repeats = m.ints([[1, 1, 2], [2, 2, 2]])
    for zero_infinity in (False, True):
        yield call(log_probs(m, 5, 2, 4), repeats, [4, 4], [3, 3], 0, zero_infinity)
    yield call(log_probs(m, 5, 2, 4), repeats, [0, 0], [0, 2])
    yield call(log_probs(m, 5, 2, 4), repeats, [5, 1], [0, 0])
    yield call(log_probs(m, 70, 2, 4), repeats, [70, 33], [3, 2])
    if m.non_finite and m.dtype.is_floating_point:
        impossible = log_probs(m, 6, 2, 4)
        impossible[1, 0, 1] = impossible[2, 1, 3] = -math.inf
        yield call(impossible, repeats, [6, 6], [3, 2])


@samples("aten._ctc_loss.Tensor", reaches="aten._ctc_loss_backward.Tensor")
def utterances_with_tensor_lengths(m):
    for (scores, targets, frames, labels, *rest), _ in utterances(m):
        yield call(scores, targets, m.ints(frames), m.ints(labels, torch.int32), *rest)


@refused("aten._ctc_loss.default")
def bad_utterances(m):
    scores, targets = log_probs(m, 4, 2, 3), m.ints([[1, 2], [2, 1]])
    yield "input_lengths", call(scores, targets, [5, 4], [2, 2])
    yield "input_lengths", call(scores, targets, [4], [2, 2])
    yield "target_lengths", call(scores, targets, [4, 4], [3, 2])
    yield "target_lengths", call(scores, targets, [4, 4], [-1, 2])
    yield "target", call(scores, targets.flatten(), [4, 4], [1, 2])
    yield "targets", call(scores, targets.float(), [4, 4], [2, 2])
    yield "blank", call(scores, targets, [4, 4], [2, 2], 3)


@refused("aten._ctc_loss.Tensor")
def bad_utterances_with_tensor_lengths(m):
    for word, ((scores, targets, frames, labels, *rest), _) in bad_utterances(m):
        yield word, call(scores, targets, m.ints(frames), m.ints(labels), *rest)
