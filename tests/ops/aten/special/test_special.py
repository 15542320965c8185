"""The special functions against mpmath, and at the edges of their domains against eager."""

import itertools
import json
import math

import mpmath
import pytest
import torch

from decomps.blocks import fits
from decomps.core import graphs
from decomps.testing.modes import Lowered
from decomps.verify.reference import corrected
from tests.graphs import default_table
from tests.helpers import leftovers
from tools.special import errors, fit

every_function = pytest.mark.parametrize("function", errors.FUNCTIONS, ids=lambda f: f.name)
both_dtypes = pytest.mark.parametrize("dtype", errors.DTYPES, ids=str)
EDGES = [-math.inf, -3, -2, -1, -0.0, 0, 1, 2, math.inf, math.nan]


def lowered(op, *arguments):
    with Lowered(default_table()):
        return op(*arguments)


def arguments_of(function):
    draw = next(iter(function.regions.values()))
    return [t.float() for t in draw(3, torch.finfo(torch.float32))]


@pytest.mark.slow
@every_function
@both_dtypes
def test_errors_are_within_four_times_eager_s_or_four_ulp(function, dtype, exhaustive):
    found = errors.measure(function, dtype, 400 if exhaustive else 40)
    assert {region: each for region, each in found.items() if not each.is_allowed} == {}


@pytest.mark.slow
@every_function
@both_dtypes
def test_poles_and_non_finite_inputs(function, dtype):
    grid = itertools.product(EDGES, repeat=len(arguments_of(function)))
    arguments = torch.tensor([*grid], dtype=dtype).T
    with corrected():
        want = function.op(*arguments)
    got = lowered(function.op, *arguments)
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-6, equal_nan=True)


@pytest.mark.slow
@every_function
def test_float32_needs_no_float64(function):
    graph = graphs.trace(function.op, arguments_of(function), default_table())
    values = (node.meta.get("val") for _, node in graphs.op_nodes(graph))
    assert {v.dtype for v in values if isinstance(v, torch.Tensor)} - {torch.int64, torch.bool} == {
        torch.float32
    }
    assert not leftovers(graph)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, *errors.DTYPES], ids=str)
def test_nextafter_is_exact(dtype):
    bits = getattr(torch, f"int{torch.finfo(dtype).bits}")
    limits = torch.iinfo(bits)
    powers = torch.exp2(torch.arange(-1080, 1025, dtype=torch.float64)).to(dtype)
    x = torch.cat(
        [powers, torch.randint(limits.min, limits.max, (1 << 17,), dtype=bits).view(dtype)]
    )
    x = torch.cat([x, *(torch.nextafter(x, x.new_tensor(goal)) for goal in (0, math.inf))])
    x = torch.cat([x, -x])[:, None]
    goals = torch.tensor([-math.inf, -0.0, 0, 1, math.inf, math.nan], dtype=dtype)
    got, want = lowered(torch.nextafter, x, goals), torch.nextafter(x, goals)
    torch.testing.assert_close(got, want, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(got[want == 0].signbit(), want[want == 0].signbit())


def test_a_huge_degree_needs_no_long_loop():
    x, n = torch.tensor([1.0, -1, 0.5, 3], dtype=torch.float64), 10**12
    op = torch.special.chebyshev_polynomial_t
    torch.testing.assert_close(lowered(op, x, n), op(x, n), rtol=0, atol=1e-3, equal_nan=True)


def test_the_coefficients_are_the_script_s(exhaustive):
    stored = json.loads(fits.FILE.read_text())["fits"]
    with mpmath.workdps(fit.DIGITS):
        named = dict(fit.functions())
        assert {key.split()[0] for key in stored} == set(named)
        for name in named if exhaustive else ("erfcx", "lgamma", "temme3", "j1"):
            assert fit.records(name, named[name]).items() <= stored.items()
