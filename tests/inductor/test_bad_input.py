"""A bad index raises, in every kind of loop; and the first call is as right as the others."""

import pytest
import torch

from tests.helpers import run_python
from tests.inductor.helpers import compiled

pytestmark = pytest.mark.slow


def test_a_bad_index_raises_and_the_next_call_is_right():
    """In a process of its own, which an exception within a parallel region would end."""
    code = """
        import pytest, torch
        import torch.nn.functional as F

        torch.set_num_threads(2)
        x, y, zeros = torch.randn(100, 64), torch.randn(5000, 64), torch.zeros
        wrapping = {
            "rows": lambda i: x[i].sin(),
            "reduction": lambda i: x[i].amax(),
            "fused outer loops": lambda i: x[i].softmax(1),
            "some lanes masked": lambda i: F.pad(x[i], (1, 1, 1, 1)).sin(),
            "one thread of a region": lambda i: (y.sin(), x[i[-3:], 0].cos()),
        }
        strict = {
            "index_select": lambda i: x.index_select(0, i).sin(),
            "index_add": lambda i: x.index_add(0, i, y.round()),
            "index_copy": lambda i: x.index_copy(0, i[-1:], y[:1]),
            "scatter": lambda i: zeros(5000, 100).scatter(1, i[:, None], 2.0).sin(),
            "unpool": lambda i: F.max_unpool1d(zeros(100, 1, 50) + 1, i.view(100, 1, 50), 2),
        }
        steps = wrapping | strict
        run = torch.compile(lambda ids: {n: steps[n](ids[n]) for n in steps}, backend="decomps")
        good = {name: torch.randint(100, (5000,)) for name in steps}
        for name in steps:
            for value in (100, 10**12, -1 if name in strict else -101):
                bad = torch.cat([good[name][:-1], torch.tensor([value])])
                with pytest.raises(RuntimeError, match="out of (bounds|range)"):
                    run(good | {name: bad})
        want = {name: steps[name](good[name]) for name in steps}
        torch.testing.assert_close(run(good), want)
    """
    run_python(code)


@torch.library.custom_op("decomps_test::power_spectrum", mutates_args=())
def power_spectrum(x: torch.Tensor) -> torch.Tensor:
    spectrum = torch.fft.fft(x)
    return (spectrum * spectrum.conj()).real.clone()


power_spectrum.register_fake(lambda x: torch.empty_like(x))


def test_kernels_keep_their_conjugations_in_the_first_call():
    def step(matrix, x):
        return torch.linalg.pinv(matrix), power_spectrum(x)

    inputs = torch.randn(4, 3, dtype=torch.complex128), torch.randn(8)
    run = compiled(step)
    for _ in range(2):
        torch.testing.assert_close(run(*inputs), step(*inputs))
