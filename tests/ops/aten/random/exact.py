"""The true implicit gradients, by quadrature in mpmath."""

import mpmath as mp


def _tail(log_density, score, start, is_upper):
    """-(dF/da) / density at `start`. The score has mean 0, so the lighter tail is enough."""
    height, sign = log_density(start), 1 if is_upper else -1
    ends = [start, start + sign * mp.mpf(1e-4)]
    while log_density(ends[-1]) - height > -50:
        ends.append(start + 4 * (ends[-1] - start))
    return mp.quad(
        lambda s: score(s) * mp.exp(log_density(s) - height),
        ends,
        method="gauss-legendre",
        maxdegree=3,
    )


@mp.workdps(25)
def gamma_gradient(a, x):
    """In terms of s = log x."""
    a, x = mp.mpf(a), mp.mpf(x)
    mean = mp.digamma(a)
    return float(x * _tail(lambda s: a * s - mp.exp(s), lambda s: s - mean, mp.log(x), x > a))


@mp.workdps(25)
def dirichlet_gradient(x, a, total):
    """In terms of s = logit x."""
    x, a, total = mp.mpf(x), mp.mpf(a), mp.mpf(total)
    mean = mp.digamma(a) - mp.digamma(total)

    def log_x(s):
        return -mp.log(1 + mp.exp(-s))

    def log_density(s):
        return total * log_x(s) - (total - a) * s

    start = mp.log(x / (1 - x))
    return float(x * _tail(log_density, lambda s: log_x(s) - mean, start, x > a / total))
