"""Checks of every derivative, which test_environments.py runs with the wheel or without it."""

import torch

import decomps.fbgemm
from decomps.core.tensors import tensors_in
from decomps.ops.fbgemm.schemas import NAMES
from decomps.verify.calls import exact_copy, is_inexact
from tests.helpers import HAS_FBGEMM
from tests.sampling import Maker, valid_calls

WITHOUT_GRADIENTS = (
    "_backward",
    "kt_regroup_arguments",
    "nbit_split_embedding_codegen_lookup_function",
)


def differentiable_calls(dtype, count):
    table = decomps.table()
    for name in NAMES:
        op = getattr(torch.ops.fbgemm, name).default
        assert op in table, name
        for each in valid_calls(op, Maker(dtype, sizes=(2, 4, 3, 5, 2)))[:count]:
            inputs = [exact_copy(t).requires_grad_(is_inexact(t)) for t in each.tensors]
            if any(t.requires_grad for t in inputs) and not name.endswith(WITHOUT_GRADIENTS):
                yield each.with_tensors(inputs)


def gradcheck_all():
    calls = list(differentiable_calls(torch.float64, 2))
    assert len(calls) > 50
    for each in calls:

        def floats(*tensors, each=each):
            return tuple(t for t in tensors_in(each(*tensors)) if is_inexact(t))

        assert {t.dtype for t in floats(*each.tensors)} == {torch.float64}, each
        assert torch.autograd.gradcheck(floats, each.tensors, fast_mode=True), each
        assert torch.autograd.gradgradcheck(floats, each.tensors, fast_mode=True), each


def opcheck_all(wanted=lambda op: True):
    calls = [each for each in differentiable_calls(torch.float32, 1) if wanted(each.op)]
    assert len(calls) > 15
    failures = {}
    for each in calls:
        tests = ["test_schema", "test_autograd_registration", "test_faketensor"]
        # That test adds all outputs into the first, which for the permutations holds integers. It
        # also runs the wheel's own kernel, which for one op returns an input: an error in CI.
        returns_input = (
            HAS_FBGEMM and each.op._opname == "jagged_dense_elementwise_add_jagged_output"
        )
        if "sparse_data" not in each.op._opname and not returns_input:
            tests.append("test_aot_dispatch_dynamic")
        results = torch.library.opcheck(
            each.op, each.args, each.kwargs, test_utils=tests, raise_exception=False
        )
        failures |= {(str(each.op), t): r for t, r in results.items() if r != "SUCCESS"}
    assert not failures, failures
