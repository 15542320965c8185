import functools

from tests.sampling import call, opinfo, samples, table_of


def unary(m, low=-6.0, high=6.0):
    return [call(m(m.a, m.b, m.c, m.d, low=low, high=high)), call(m(low=0.25, high=0.75))]


def positive(m):
    return unary(m, low=0.4, high=9.0)


def incomplete_gamma(m):
    yield call(m(m.a, m.b, m.c, m.d, low=0.4, high=9), m(m.c, 1, low=0.4, high=9))
    yield call(m(low=1), m(m.b, low=0.5))


BESSEL = "special_modified_bessel"
table_of(
    {
        "erfc special_erfcx special_log_ndtr": functools.partial(unary, low=-2.0, high=2.0),
        "i0 special_i0e special_i1 special_i1e special_airy_ai": unary,
        f"{BESSEL}_i0 {BESSEL}_i1 special_spherical_bessel_j0": unary,
        "special_bessel_j0 special_bessel_j1": unary,
        f"{BESSEL}_k0 {BESSEL}_k1 special_bessel_y0 special_bessel_y1": positive,
        "special_scaled_modified_bessel_k0 special_scaled_modified_bessel_k1": positive,
        "lgamma digamma": lambda m: [*positive(m), call(m(m.a, low=-3.8, high=-3.2))],
        "polygamma": lambda m: [call(n, m(m.a, m.b, low=0.5, high=4)) for n in (2, 1, 0, 3)],
        "erfinv": functools.partial(unary, low=-0.9, high=0.9),
        "special_ndtri": functools.partial(unary, low=0.05, high=0.95),
        "igamma igammac": incomplete_gamma,
        "special_zeta.default": lambda m: [call(m(m.a, m.b, low=1.2, high=5), m(m.b, low=0.5))],
        "special_zeta.self_scalar": lambda m: [call(s, m(m.a, low=0.5)) for s in (2.5, 3)],
        "special_zeta.other_scalar": lambda m: [call(m(m.a, low=1.2, high=5), q) for q in (2.5, 3)],
        "nextafter": lambda m: [call(m(m.a, m.b, m.c, m.d), m(m.c, 1)), call(m(), m(m.b))],
    }
)
for name in ["erfc", "erfinv", "lgamma", "digamma", "igamma", "igammac", "i0", "nextafter"]:
    opinfo(name, f"aten.{name}")
opinfo("special.zeta", "aten.special_zeta.default")
opinfo("polygamma.polygamma_n_0", "aten.polygamma")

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
