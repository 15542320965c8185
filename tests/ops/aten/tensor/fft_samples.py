import torch

from tests.sampling import call, samples


@samples("aten._fft_c2c")
def signals(m):
    for dims, normalization, forward in [([1], 0, True), ([0, 2], 1, False), ([2], 2, False)]:
        signal = m(m.a + 1, m.b + 1, m.c + 1, dtype=torch.complex64).contiguous()
        yield call(signal, dims, normalization, forward)
