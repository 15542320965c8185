"""Each override shows torch's fault. When a release mends one, its test fails, and it can go."""

import pytest
import torch
import torch.nn.functional as F
from torch._decomp import core_aten_decompositions

import metas
from decomps.core import registry
from decomps.testing import Harness
from decomps.verify.calls import Call
from metas.compat.versions import RELEASE
from tests.helpers import compiled, leftovers
from tests.sampling import Maker, sources, valid_calls

aten = torch.ops.aten
OVERRIDES = sorted((op for op, entry in registry.entries().items() if entry.replaces), key=str)
VARIANTS = [{}, {"layout": "transposed"}, {"dtype": torch.int64}, {"dtype": torch.float64}]
VARIANTS += [{"dtype": torch.float16}, {"non_finite": True}]


@pytest.fixture
def stock_torch():
    metas.uninstall()
    yield
    metas.install()


def shows_a_fault(op):
    harness = Harness(dict(core_aten_decompositions().items()), trace=op is aten.take.default)
    invalid = [Call(op, *bad) for source in sources(op).invalid for _, bad in source(Maker())]
    for each in [*invalid, *(c for variant in VARIANTS for c in valid_calls(op, Maker(**variant)))]:
        try:
            harness.check(op, *each.args, **each.kwargs)
        except Exception:
            return True
    return False


REASONS = {registry.entries()[op].replaces for op in OVERRIDES}


@pytest.mark.parametrize("step", [lambda x: F.mse_loss(x, 2 * x), lambda x: F.group_norm(x, 2)])
def test_arithmetic_on_symbolic_floats_leaves_torchs_table_short(step):
    def left(table):
        torch._dynamo.reset()
        run, graphs = compiled(step, table, dynamic=True)
        run(torch.randn(3, 4, 5, requires_grad=True)).sum().backward()
        return leftovers(*graphs)

    assert "aten.true_divide.Tensor" in left(core_aten_decompositions())
    assert not left(None)


@pytest.mark.parametrize("reason", sorted(REASONS))
def test_torchs_entry_fails_the_harness(reason, stock_torch):
    assert any(shows_a_fault(op) for op in OVERRIDES if registry.entries()[op].replaces == reason)


@pytest.mark.skipif(RELEASE > (2, 13), reason="later releases have gained some of their own")
def test_every_override_gives_its_reason():
    stock = core_aten_decompositions()
    silent = [op for op, entry in registry.entries().items() if op in stock and not entry.replaces]
    assert [str(op) for op in silent if op.namespace == "aten"] == []
