"""Each write to Inductor's state finds its target, and is gone afterwards."""

import pytest
import sympy
import torch
from torch._inductor import config, lowering
from torch._inductor.codegen import common, cpp
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._sympy.functions import FloorDiv, ModularIndexing

from decomps.inductor.codegen import patches

aten = torch.ops.aten
MODE = FakeTensorMode()
FAKE = MODE.from_tensor(torch.ones(1))
common.init_backend_registration()

PATCHES = {
    "sizes_from_data": (lambda: patches.sizes_from_data([FAKE]), lambda: MODE.allow_scalar_outputs),
    "one_thread": (patches.one_thread, lambda: config.cpp.threads),
    "reductions": (patches.no_unrolled_reductions, lambda: config.unroll_reductions_threshold),
    "tiling": (lambda: patches.tiling(object), lambda: cpp.TilingSelect),
    "strides": (patches.quick_strides, lambda: cpp.stride_at_vec_range),
    "cache_key": (
        lambda: patches.cache_key("tag", caches_traces=False),
        lambda: (
            torch.compiler.config.cache_key_tag,
            torch._functorch.config.enable_autograd_cache,
        ),
    ),
    "scheduling": (
        lambda: patches.cpu_scheduling(print),
        lambda: common.get_scheduling_for_device("cpu"),
    ),
    "kernel_calls": (
        lambda: patches.kernel_calls([aten.sin.default], {aten.mm.default: print}),
        lambda: (lowering.lowerings[aten.sin.default], aten.sin.default in lowering.fallbacks),
    ),
}


@pytest.mark.parametrize(("patch", "observe"), PATCHES.values(), ids=PATCHES)
def test_a_patch_lasts_for_its_block(patch, observe):
    before = observe()
    with patch():
        assert observe() != before
    assert observe() == before


def test_quick_strides_are_inductor_s():
    i, j, n = sympy.symbols("i j n", integer=True, nonnegative=True)
    linear = [
        sympy.Integer(3),
        j,
        i,
        7 - i,
        4 * i + j,
        n * i + i + j,
        n * (i + j),
        FloorDiv(j, 3) + i,
    ]
    others = [i * i, FloorDiv(i, 16) + j, FloorDiv(i, 3), ModularIndexing(i, 1, 32) + n * j]
    expected = [cpp.stride_at_vec_range(index, i, 8) for index in linear + others]
    with patches.quick_strides():
        found = [cpp.stride_at_vec_range(index, i, 8) for index in linear + others]
    assert [sympy.expand(stride) for stride in found] == [sympy.expand(e) for e in expected]
