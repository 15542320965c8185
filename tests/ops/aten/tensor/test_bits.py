"""`view(dtype)` against the bytes themselves."""

import itertools
import math

import pytest
import torch
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx

import decomps
from decomps.blocks.bits import READABLE
from tests.graphs import default_table
from tests.helpers import compiled, exported, leftovers, ops_in

VIEW = torch.ops.aten.view.dtype
WHOLE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
FLOATS = [dtype for dtype in READABLE if dtype.is_floating_point]


def lowered(x, dtype):
    return default_table()[VIEW](x, dtype)


def patterns(size):
    """All of them up to 2 bytes. Beyond, every sign and exponent, with three fractions."""
    tops = torch.arange(-(2**15), 2**15) if size > 1 else torch.arange(-128, 128)
    unit = 1 << max(8 * size - 16, 0)
    rests = (0, unit - 1, torch.randint(unit, tops.shape))
    return torch.cat([tops * unit + rest for rest in rests]).to(WHOLE[size])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_kind_of_float_has_its_bits(dtype):
    bits = patterns(dtype.itemsize)
    floats, made = bits.view(dtype), lowered(bits, dtype)
    is_nan = floats.double().isnan()
    assert torch.equal(made.double().isnan(), is_nan)
    assert torch.equal(made.view(bits.dtype)[~is_nan], bits[~is_nan])
    read = lowered(floats, bits.dtype)
    assert torch.equal(read[~is_nan], bits[~is_nan])
    assert read[is_nan].unique() == torch.tensor([math.nan], dtype=dtype).view(bits.dtype)


def test_every_pair_of_dtypes():
    dtypes, noise = (*READABLE, torch.complex64, torch.complex128), torch.randint(256, (9, 32))
    for old, new in itertools.product(dtypes, repeat=2):
        # Without this bit, no byte starts a NaN. The odd ones are none in the fnuz types.
        is_inexact = any(dtype.is_floating_point or dtype.is_complex for dtype in (old, new))
        raw = noise & 1 if torch.bool in (old, new) else noise & ~16 | 1 if is_inexact else noise
        got = lowered(raw.byte().view(old), new)
        assert got.dtype == new
        assert torch.equal(got.view(torch.uint8), raw.byte()), (old, new)


def test_a_nan_that_may_be_packed_data_is_refused():
    stored = torch.tensor([1, 2, 0x93, 0xFF], dtype=torch.uint8).view(torch.bfloat16)
    with pytest.raises(RuntimeError, match="NaN, whose bits"):
        lowered(stored, torch.uint8)


@pytest.mark.slow
def test_the_bits_of_a_dtype_that_the_target_replaces_are_refused():
    program = exported(lambda x: x.double().view(torch.int32), torch.randn(3))
    with pytest.raises(decomps.LoweringError, match="bits of float64"):
        decomps.lower(program, target="iree")


def negated_through_a_view(x):
    y = x + 1
    y.view(torch.int32)[:, 0] ^= -(2**31)
    return y, y.view(torch.int16).view(torch.int64)


@pytest.mark.slow
def test_a_write_to_the_view_reaches_its_base():
    x, other = torch.randn(3, 8), torch.randn(5, 12)
    sizes = [{0: Dim("rows"), 1: 2 * Dim("pairs", min=2, max=99)}]
    program = decomps.lower(exported(negated_through_a_view, x, dynamic=tuple(sizes)))
    run, graphs = compiled(negated_through_a_view, dynamic=True)
    traced = make_fx(negated_through_a_view, default_table())(other)
    for each in (program.module(), run, traced):
        torch.testing.assert_close(each(other), negated_through_a_view(other), rtol=0, atol=0)
    assert not leftovers(program.graph_module, *graphs)
    assert VIEW in ops_in(traced)
