"""Each override shows torch's fault. When a release mends one, its test fails, and it can go."""

import contextlib
import itertools
import re

import pytest
import torch
import torch.nn.functional as F
from torch._decomp import core_aten_decompositions
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv

from decomps.core import registry
from decomps.core.tensors import tensors_in
from decomps.testing import Harness
from decomps.testing.modes import Lowered
from decomps.verify.calls import Call
from metas import registry as meta_registry
from metas.compat.registration import torch_decomposition
from metas.compat.versions import RELEASE
from tests.graphs import on_the_pinned_torch, table_for
from tests.helpers import compiled, leftovers, stock_torch
from tests.metas.calls import declared_calls
from tests.sampling import Maker, sources, valid_calls
from tests.spoiling import raises, run, spoiled_calls, without_logged_refusals

aten = torch.ops.aten
OVERRIDES = sorted((op for op, entry in registry.entries().items() if entry.replaces), key=str)
VARIANTS = [{}, {"layout": "transposed"}, {"dtype": torch.int64}, {"dtype": torch.float64}]
REPLACED_METAS = [
    record.op
    for record in meta_registry.records.values()
    if record.replaces and record.kind in ("meta", "amendment") and record.op.namespace == "aten"
]
VARIANTS += [
    {"layout": "channels_last"},
    {"layout": "strided"},
    {"dtype": torch.complex64, "layout": "transposed"},
    {"sizes": (0, 2, 0, 3, 1)},
]
VARIANTS += [{"dtype": torch.float16}, {"non_finite": True}]


def calls_of(op):
    """Declared invalid calls, and valid ones in several variants."""
    yield from (Call(op, *bad) for source in sources(op).invalid for _, bad in source(Maker()))
    yield from (each for variant in VARIANTS for each in valid_calls(op, Maker(**variant)))


def entry_shows_a_fault(op):
    table = dict(core_aten_decompositions().items())
    for trace in (False, True):
        for each in calls_of(op):
            if raises(lambda: Harness(table, trace).check(op, *each.args, **each.kwargs)):  # noqa: B023
                return True
    return False


@pytest.mark.parametrize("step", [lambda x: F.mse_loss(x, 2 * x), lambda x: F.group_norm(x, 2)])
def test_arithmetic_on_symbolic_floats_leaves_torchs_table_short(step):
    def left(table):
        torch._dynamo.reset()
        run, graphs = compiled(step, table, dynamic=True)
        run(torch.randn(3, 4, 5, requires_grad=True)).sum().backward()
        return leftovers(*graphs)

    assert "aten.true_divide.Tensor" in left(core_aten_decompositions())
    assert not left(None)


def on_a_size_from_data(function, call):
    with FakeTensorMode(shape_env=(shape_env := ShapeEnv())):
        first = torch.empty(shape_env.create_unbacked_symint(), *call.args[0].shape[1:])
        return function(first, *call.args[1:])


def spoiled(op):
    return [each for _, each in spoiled_calls(valid_calls(op, Maker())[0])]


@pytest.mark.slow
@pytest.mark.parametrize("op", OVERRIDES, ids=str)
def test_torchs_entry_has_a_fault(op):
    if "depends on data" in registry.entries()[op].replaces:
        with stock_torch(), pytest.raises(GuardOnDataDependentSymNode):
            on_a_size_from_data(core_aten_decompositions()[op], valid_calls(op, Maker())[0])
        return
    refused = [each for each in spoiled(op) if raises(run, each, Lowered(table_for(op)))]
    stock = Lowered({op: core_aten_decompositions().get(op) or torch_decomposition(op)})
    with stock_torch():
        assert any(not raises(run, each, stock) for each in refused) or entry_shows_a_fault(op)


def description(call, is_symbolic):
    """What a fake tensor makes of a call: the forms of its outputs, or how it is refused."""
    mode = FakeTensorMode(
        shape_env=ShapeEnv(), allow_fallback_kernels=False, static_shapes=not is_symbolic
    )
    dispatcher = enable_python_dispatcher() if is_symbolic else contextlib.nullcontext()
    try:
        with without_logged_refusals(), mode, dispatcher:
            outputs = tensors_in(call(*map(mode.from_tensor, call.tensors)))
    except Exception as error:
        return type(error)
    return [re.sub(r"u\d+", "u", f"{t.dtype} {t.shape} {t.stride()}") for t in outputs]


@pytest.mark.slow
@on_the_pinned_torch
@pytest.mark.parametrize("op", REPLACED_METAS, ids=str)
def test_torchs_meta_has_a_fault(op):
    """It differs from ours, which the other tests hold to the kernel."""
    record, calls = meta_registry.meta_record(op), meta_calls(op)
    if "depends on data" in record.replaces:
        on_a_size_from_data(op, valid_calls(op, Maker())[0])
        with stock_torch(), pytest.raises(GuardOnDataDependentSymNode):
            on_a_size_from_data(op, valid_calls(op, Maker())[0])
        return
    for is_symbolic, batch in itertools.product((False, True), (calls[:30], calls[30:])):
        ours = [description(each, is_symbolic) for each in batch]
        record.uninstall()
        try:
            if any(
                description(each, is_symbolic) != own for each, own in zip(batch, ours, strict=True)
            ):
                return
        finally:
            record.install()
    pytest.fail("torch's meta does the same on every sample")


def meta_calls(op):
    plain = getattr(getattr(aten, op._opname.removesuffix("_")), op._overloadname, op)
    found = [*calls_of(plain), *(Call(op, *each) for each in declared_calls(op))]
    found = [*(bad for _, bad in spoiled_calls(found[0])), *found]
    return [Call(op, each.args, each.kwargs) for each in found]


@pytest.mark.skipif(RELEASE > (2, 13), reason="later releases have gained some of their own")
def test_every_override_gives_its_reason():
    stock = core_aten_decompositions()
    silent = [op for op, entry in registry.entries().items() if op in stock and not entry.replaces]
    assert [str(op) for op in silent if op.namespace == "aten"] == []
