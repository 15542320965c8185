"""Each write to Inductor's state finds its target, and is gone afterwards."""

import pytest
import sympy
import torch
from torch._functorch import partitioners
from torch._inductor import compile_fx, config, lowering
from torch._inductor.codegen import common, cpp
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._sympy.functions import FloorDiv, ModularIndexing

from decomps.inductor import hooks

aten = torch.ops.aten
MODE = FakeTensorMode()
FAKE = MODE.from_tensor(torch.ones(1))
common.init_backend_registration()

HOOKS = {
    "sizes_from_data": (lambda: hooks.sizes_from_data([FAKE]), lambda: MODE.allow_scalar_outputs),
    "one_thread": (hooks.one_thread, lambda: config.cpp.threads),
    "reductions": (hooks.no_unrolled_reductions, lambda: config.unroll_reductions_threshold),
    "tiling": (lambda: hooks.tiling(object), lambda: cpp.TilingSelect),
    "strides": (hooks.quick_strides, lambda: cpp.stride_at_vec_range),
    "partitioning": (
        lambda: hooks.after_partitioning(print),
        lambda: compile_fx.min_cut_rematerialization_partition,
    ),
    "cache_key": (
        lambda: hooks.cache_key("tag", caches_traces=False),
        lambda: (
            torch.compiler.config.cache_key_tag,
            torch._functorch.config.enable_autograd_cache,
        ),
    ),
    "scheduling": (
        lambda: hooks.cpu_scheduling(print),
        lambda: common.get_scheduling_for_device("cpu"),
    ),
    "kernel_calls": (
        lambda: hooks.kernel_calls([aten.sin.default], {aten.mm.default: print}),
        lambda: (lowering.lowerings[aten.sin.default], aten.sin.default in lowering.fallbacks),
    ),
    "fusing": (
        lambda: hooks.fusing([aten.geqrf.default], []),
        lambda: aten.geqrf in partitioners.get_default_op_list().recomputable_ops,
    ),
}


@pytest.mark.parametrize(("hook", "observe"), HOOKS.values(), ids=HOOKS)
def test_a_hook_lasts_for_its_block(hook, observe):
    before = observe()
    with hook():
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
    with hooks.quick_strides():
        found = [cpp.stride_at_vec_range(index, i, 8) for index in linear + others]
    assert [sympy.expand(stride) for stride in found] == [sympy.expand(e) for e in expected]
