"""Every entry under the transforms that torch has for its op, against eager under the same."""

import contextlib

import pytest
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from decomps.core import registry
from decomps.core.diagnostics import recording
from decomps.core.options import is_core
from decomps.core.randomness import is_random
from decomps.core.tensors import tensors_in
from decomps.testing.modes import Lowered
from decomps.verify import reference
from decomps.verify.calls import exact_copy, is_inexact
from tests.graphs import table_for
from tests.sampling import Maker, valid_calls

pytestmark = pytest.mark.slow
# The other libraries' kernels have no rules for these transforms, and some crash under them.
OPS = [op for op in sorted(registry.entries(), key=str) if op.namespace == "aten"]
OPS = [op for op in OPS if not is_random(op) and not reference.has_ambiguous_result(op)]


def pattern(tensor):
    return torch.arange(tensor.numel()).cos().view(tensor.shape).to(tensor.dtype)


def scored(call):
    """A number from the outputs that carry a gradient, as a function of the first input."""
    place = next(i for i, t in enumerate(call.tensors) if is_inexact(t))

    def run(x):
        return tensors_in(call(*(x if i == place else t for i, t in enumerate(call.tensors))))

    x = exact_copy(call.tensors[place])
    kept = [i for i, t in enumerate(run(x.clone().requires_grad_())) if t.requires_grad]

    def score(x):
        outputs = run(x)
        return sum((outputs[i].square() * pattern(outputs[i])).real.sum() for i in kept)

    return score, x


def second_derivative(score, x):
    (slope,) = torch.autograd.grad(score(x.requires_grad_()), x, create_graph=True)
    return torch.autograd.grad((slope * pattern(slope)).real.sum(), x)


def forward_mode(score, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(score(forward_ad.make_dual(x, pattern(x)))).tangent + 0


def batched_gradients(score, x):
    return torch.vmap(torch.func.grad(score))(torch.stack([x, x]))


def recomputed(score, x):
    return torch.autograd.grad(checkpoint(score, x.requires_grad_(), use_reentrant=False), x)


TRANSFORMS = (second_derivative, forward_mode, batched_gradients, recomputed)


def is_bookkeeping(op):
    """What autograd does in eager, and no trace records."""
    returns_no_tensor = all("Tensor" not in str(each.type) for each in op._schema.returns)
    return returns_no_tensor or op._schema.is_mutable or op._opname in ("detach", "lift_fresh")


def eager_results(op):
    """For each transform that eager has for the op's first sample."""
    results = {}
    for transform in TRANSFORMS:
        with contextlib.suppress(RuntimeError, StopIteration, TypeError):
            results[transform] = transform(*scored(valid_calls(op, Maker())[0]))
    return results


@pytest.mark.parametrize("op", OPS, ids=str)
def test_each_transform_gives_eager_s_result(op):
    if not (results := eager_results(op)):
        pytest.skip("eager does not differentiate it")
    # A trace takes the writes out before it asks the table.
    table = {each: entry for each, entry in table_for(op).items() if not each._schema.is_mutable}
    for transform, want in results.items():
        score, x = scored(valid_calls(op, Maker())[0])
        with recording() as diagnostics, enable_python_dispatcher(), Lowered(table) as mode:
            got = transform(score, x)
        assert_close(got, want, rtol=1e-3, atol=1e-4, equal_nan=True, msg=transform.__name__)
        left = {each for each in mode.executed if not is_core(each) and not is_bookkeeping(each)}
        assert not left, f"{transform.__name__} leaves {left}: {diagnostics.declined}"


def test_a_derivative_of_ours_never_drops_a_tangent():
    gates, first, weight = torch.randn(2, 1, 3), torch.randn(1, 3), torch.randn(3, 3)
    with forward_ad.dual_level(), enable_python_dispatcher():
        dual = forward_ad.make_dual(gates, gates.cos())
        with pytest.raises(NotImplementedError, match="no forward-mode derivative"):
            torch.ops.metas.recurrence("rnn_tanh", dual, first, weight, None, None, None)
