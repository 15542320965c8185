from tests.sampling import call, samples

POLYNOMIALS = [f"{shift}chebyshev_polynomial_{k}" for shift in ("", "shifted_") for k in "tuvw"]
POLYNOMIALS += ["hermite_polynomial_h", "hermite_polynomial_he"]
POLYNOMIALS += ["laguerre_polynomial_l", "legendre_polynomial_p"]


def polynomials(overload):
    return samples(*(f"aten.special_{name}.{overload}" for name in POLYNOMIALS))


@polynomials("default")
def both_tensors(m):
    yield call(m(m.a, m.b, low=-1.2, high=1.2), m(m.b, low=-1.5, high=3.5))
    yield call(m.tensor([[-1.0], [0], [0.25], [1]]), m.ints([-1, 0, 1, 2, 7, 12]))


@polynomials("n_scalar")
def fixed_degree(m):
    return [call(m(m.a, m.b, low=-1.2, high=1.2), n) for n in (3, 0, -1, 2.5, 6)]


@polynomials("x_scalar")
def fixed_argument(m):
    return [call(x, m(m.a, low=-1.5, high=3.5)) for x in (0.3, 1)]
