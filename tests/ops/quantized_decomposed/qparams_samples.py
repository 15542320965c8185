import torch

from tests.sampling import call, refused, samples

PER_TENSOR = [f"quantized_decomposed.choose_qparams{kind}.tensor" for kind in ("", "_symmetric")]


@samples(*PER_TENSOR)
def per_tensor(m):
    yield call(m(m.a, m.b, m.c, finite=True), -128, 127, 1e-6, torch.int8)
    yield call(m(m.a, low=0.5, finite=True), 0, 255, 1e-6, torch.uint8)
    yield call(m(high=-0.5, finite=True), -8, 7, 0.5, torch.int8)


@refused(*PER_TENSOR)
def bad_levels(m):
    yield "include 0", call(m(3), 1, 255, 1e-6, torch.uint8)
    yield "empty", call(m(0), 0, 255, 1e-6, torch.uint8)


@samples(
    "quantized_decomposed.choose_qparams_per_token",
    "quantized_decomposed.choose_qparams_per_token_asymmetric",
)
def per_token(m):
    yield call(m(m.a, m.b, m.c + 1, finite=True), torch.int8)
    yield call(m(m.a + 1, low=0.5, finite=True), torch.int8)
    yield call(m.tensor([[0, 0], [1, 1]]), torch.int8)
