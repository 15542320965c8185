import torch

from tests.ops.aten.inputs import finite_batch, pair
from tests.sampling import call, declines, opinfo, samples

opinfo("nn.functional.multilabel_margin_loss", "aten.multilabel_margin_loss_forward")
opinfo("nn.functional.multilabel_margin_loss", "aten.multilabel_margin_loss_backward")
opinfo("nn.functional.multi_margin_loss", "aten.multi_margin_loss_backward")


@samples("aten.soft_margin_loss", reaches="aten.soft_margin_loss_backward")
def signs(m):
    yield call(*pair(m))
    yield call(finite_batch(m), m(m.d + 3, dtype=torch.float64, finite=True), 0)


@samples("aten.multilabel_margin_loss_forward", reaches="aten.multilabel_margin_loss_backward")
def label_sets(m):
    for reduction in (1, 0, 2):
        yield call(
            m(m.a + 1, m.b + 1, finite=True), m.index(m.b + 1, m.a + 1, m.b + 1, low=-1), reduction
        )
    yield call(m(4, finite=True), m.ints([2, -1, 1, 0]), 0)


@samples("aten.multi_margin_loss", reaches="aten.multi_margin_loss_backward")
def margins(m):
    for p, reduction in [(1, 1), (2, 0)]:
        yield call(
            m(m.a, m.b + 1), m.index(m.b + 1, m.a), p, 0.5, m(m.b + 1, finite=True), reduction
        )


declines(
    "no decomposition for",
    "aten.soft_margin_loss",
    "aten.soft_margin_loss_backward",
    dtypes=[torch.complex64],
)
