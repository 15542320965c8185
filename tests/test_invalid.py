"""Invalid calls of every entry, of its meta, and of the meta of its in-place form.

Many kernels crash on these, so eager sees only the calls that an entry accepts.
"""

import pytest
import torch

from decomps.core import registry
from decomps.core.diagnostics import recording
from decomps.testing import Harness, tracing
from decomps.testing.modes import Lowered
from decomps.verify.calls import Call
from metas.compat import registration
from metas.compat.tracing import using_table
from tests.graphs import table_for
from tests.sampling import Maker, sources, valid_calls
from tests.spoiling import raises, run, spoiled_calls

OPS = sorted(registry.entries(), key=str)

# A crash fails the suite, so no kernel gets a call that is known to crash it or corrupt the heap.
KERNEL_CRASHES = {
    ("aten.embedding_dense_backward.default", "indices: out of range"): (
        "with scale_grad_by_freq it counts them out of bounds; test_differences.py has the value"
    ),
    ("fbgemm.jagged_index_add_2d_forward.default", "values: longer"): "the kernel crashes",
    ("fbgemm.jagged_index_add_2d_forward_v2.default", "values: longer"): "the kernel crashes",
}
UNCHECKED = KERNEL_CRASHES | {
    ("aten.uniform.default", "self: integers"): "torch's meta for geometric relies on it",
    ("aten.hardshrink.default", "self: integers"): "torch replaces the op before its meta runs",
    ("aten._conj.default", "self: integers"): "the kernel fails an internal assert on real numbers",
    ("aten.gelu_backward.default", "dimensions"): "only oneDNN's kernel does not broadcast",
    ("aten.linalg_lu_factor_ex.default", "A: wider"): "repeated columns tie as pivots",
    ("prims.copy_strided.default", "a: longer"): "the strides overlap",
}


def taking(name):
    return [op for op in OPS if any(argument.name == name for argument in op._schema.arguments)]


def in_place(call):
    packet = getattr(getattr(torch.ops, call.op.namespace), f"{call.op._opname}_", None)
    form = getattr(packet, call.op._overloadname, None)
    return form and Call(form, call.args, call.kwargs)


def verdict(call, table, is_safe=True):
    """`refused` or `valid`; or else what is wrong."""
    with recording() as diagnostics:
        is_refused = raises(run, call, Lowered(table))
    if not is_refused and not is_safe:
        return "valid"
    if not is_refused:
        try:
            Harness(table, trace=False, gradients=False).check(call.op, *call.args, **call.kwargs)
        except AssertionError as error:
            return str(error)
        return "valid"
    # Only a meta in Python can be given a check.
    forms = [each for each in (call, in_place(call)) if each and registration.python_meta(each.op)]
    with using_table(table):
        accepting = [each.op for each in forms if not raises(tracing.on_fake, each)]
    # A meta cannot see a cause that lies in the data. A trace tells whether it does, but is slow.
    if accepting and (diagnostics.declined or raises(tracing.on_fake, call, table)):
        return f"the meta of {accepting[0]} accepts it"
    return "refused"


def verdicts(op):
    cases = spoiled_calls(valid_calls(op, Maker())[0])
    # FBGEMM's kernels trust sizes and indices: they write out of bounds, and a later test crashes.
    unsafe = ("longer", "wider", "range", "dimensions") if op.namespace == "fbgemm" else ()
    return {
        label: verdict(call, table_for(op), not label.endswith(unsafe))
        for label, call in cases
        if not any(name == str(op) and part in label for name, part in UNCHECKED)
    }


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS, ids=str)
def test_spoiled_calls_are_refused_or_right(op):
    found = verdicts(op)
    assert found or sources(op).invalid, "nothing can be spoiled: declare @refused samples"
    wrong = [f"{label}: {v}" for label, v in found.items() if v not in ("refused", "valid")]
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("op", [op for op in OPS if sources(op).invalid], ids=str)
def test_declared_calls_are_refused_with_the_cause(op):
    for source in sources(op).invalid:
        for word, (args, kwargs) in source(Maker()):
            assert Harness(table_for(op)).check(op, *args, **kwargs) == "refused", word
            with pytest.raises(Exception, match=rf"{op}: .*{word}"):
                registry.entries()[op](*args, **kwargs)


@pytest.mark.parametrize("op", taking("check_errors"), ids=str)
def test_a_singular_matrix_raises_only_if_errors_are_checked(op):
    args = [torch.tensor([[1.0, 2], [2, 4]]), torch.ones(2)][: 1 + ("solve" in op.name())]
    with Lowered(table_for(op)):
        assert op(*args)[-1] == 2
        with pytest.raises(torch.linalg.LinAlgError):
            op(*args, check_errors=True)


@pytest.mark.parametrize("op", taking("pivot"), ids=str)
def test_lu_without_pivots_is_refused_on_the_cpu(op):
    assert Harness(table_for(op)).check(op, torch.eye(2), pivot=False) == "refused"
