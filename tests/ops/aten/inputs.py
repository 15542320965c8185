"""Inputs that the samples of several families share."""

import torch

from tests.sampling import call


def finite_batch(m):
    return m(m.a + 1, 2 * m.b + 2, m.c + 3, m.d + 3, finite=True)


def pair(m):
    return finite_batch(m), finite_batch(m)


def one_batch(m):
    return [call(finite_batch(m))]


def cube(m):
    return m(m.a + 2, m.b + 2, m.c)


def matrix(m, *shape):
    return m(*shape, finite=True)


def with_values(m, function, *shape):
    """`function` of a matrix whose singular values lie between 1 and 3, apart from each other."""
    dtype = torch.complex128 if m.dtype.is_complex else torch.float64
    u, values, vh = torch.linalg.svd(m(*shape, finite=True, dtype=dtype), full_matrices=False)
    spread = torch.linspace(3, 1, values.shape[-1], dtype=torch.float64, device=m.device)
    result = function(u * spread @ vh)
    results = result if isinstance(result, tuple) else (result,)
    results = [m.lay_out((t.to(m.dtype) if t.dtype == dtype else t).contiguous()) for t in results]
    return results if isinstance(result, tuple) else results[0]


def regular(m, *shape):
    return with_values(m, lambda a: a, *shape)


def definite(m, *shape):
    return with_values(m, lambda a: a @ a.mH, *shape)


def squares(m):
    """The first has a loop, and the second has none."""
    return [(m.a, m.b, m.b), (m.a, m.a)]


def rectangles(m):
    return [(m.a, m.d, m.b), (m.a, m.c), (2, m.b, m.b)]


def ties(m, *shape):
    return m.tensor(m.index(3, *shape))


EDGES = [0.0, -0.0, 1e-20, -1e-4, 0.3, 1.0, -1.0, 1.0001, 7.5, -30.0, 88.9, 1e30]


def edges(m):
    is_wide = m.dtype in (torch.float32, torch.float64)
    return m.tensor(EDGES if is_wide else [0, 1, 0.5, 2])


def unary(m):
    return [call(m(m.a, m.b, m.c, m.d)), call(m()), call(edges(m))]


def binary(m):
    yield call(m(m.a, m.b, m.c, m.d), m(m.c, 1))
    yield call(m(), m(m.b, dtype=torch.float64))
    yield call(
        m.tensor([[0.0], [1], [3]]), m.tensor([0.0, 1, 2]) * (-1 if m.dtype.is_signed else 1)
    )


def whole(m, *shape, low=-40, high=40):
    """Integers, in the variant's dtype if that is an integer type."""
    dtype = m.dtype if m.dtype in (torch.uint8, torch.int32) else torch.int64
    return m.index(high, *shape, low=low if dtype.is_signed else max(low, 0), dtype=dtype)


def image(m, axes, **options):
    return m(m.a, m.c + 1, *(m.d + 4, m.e + 3, m.b + 3)[:axes], **options)


def in_range(m, low=-6.0, high=6.0):
    return [call(m(m.a, m.b, m.c, m.d, low=low, high=high)), call(m(low=0.25, high=0.75))]


def positive(m):
    return in_range(m, low=0.4, high=9.0)
