"""Torch's entries are part of our table, so every entry is audited on all of torch's samples."""

import contextlib
import functools

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import decomps
from decomps.core.cotangents import gradients
from decomps.testing.modes import Lowered
from decomps.verify.calls import Call, exact_copy
from decomps.verify.entries import Audit
from metas.compat import dispatcher
from tests.sampling import opinfo_samples

pytestmark = pytest.mark.slow

INFOS = [info for info in op_db if "sparse" not in info.full_name and "jiterator" not in info.name]
VARIANTS = [
    (torch.float64, False),
    (torch.bfloat16, False),
    (torch.int32, False),
    (torch.float32, True),
]


@functools.cache
def functional_table():
    """The entries that a traced graph can reach."""
    entries = decomps.table().items()
    return {
        op: f for op, f in entries if not (dispatcher.is_composite(op) or op._schema.is_mutable)
    }


def step(call):
    inputs = [exact_copy(t).requires_grad_(t.requires_grad) for t in call.tensors]
    gradients(call(*inputs), [t for t in inputs if t.requires_grad])


def is_accepted(call, mode):
    with contextlib.suppress(Exception), mode:
        step(call)
        return True
    return False


def as_call(info, sample):
    return Call(info.op, (sample.input, *sample.args), sample.kwargs)


@pytest.mark.parametrize("info", INFOS, ids=lambda info: info.full_name)
def test_entries_agree_with_their_kernels(info, exhaustive):
    audit = Audit(functional_table())
    for dtype, strided in VARIANTS:
        if dtype not in info.supported_dtypes("cpu"):
            continue
        backward = dtype in info.supported_backward_dtypes("cpu") and dtype.is_floating_point
        for sample in opinfo_samples(info, "cpu", dtype, 60 if exhaustive else 4, backward):
            call = as_call(info, sample.noncontiguous() if strided else sample)
            if is_accepted(call, contextlib.nullcontext()):  # eager refuses a few of the samples
                with audit:
                    step(call)
    assert not [f"{fault.call}: {fault.problem}" for fault in audit.faults.values()]


@pytest.mark.parametrize(
    "info", [info for info in INFOS if info.error_inputs_func], ids=lambda info: info.full_name
)
def test_error_inputs_are_refused(info):
    calls = [as_call(info, each.sample_input) for each in info.error_inputs_func(info, "cpu")]
    refused = [call for call in calls if not is_accepted(call, contextlib.nullcontext())]
    assert not [str(call) for call in refused if is_accepted(call, Lowered(functional_table()))]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.lerp(x, x.double(), 0.5),
        lambda x: torch.baddbmm(x[None], x[None], x[None, :, :1]),
        lambda x: torch.nn.functional.silu(x.long()),
        lambda x: torch.mv(x, x[0].double()),
    ],
)
def test_what_only_torchs_entries_would_accept_is_refused(function):
    with pytest.raises(RuntimeError), Lowered(functional_table()):
        function(torch.ones(3, 3))
