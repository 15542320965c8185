"""A bad input gives an error on every runtime, and leaves the state as it was."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn, tensor
from torch.export import Dim
from torch.testing import assert_close

import decomps
from decomps.runtimes.folders import load_bundle
from tests.helpers import exported
from tests.runtimes.running import every_runtime, isolated

TABLE = torch.arange(10.0).view(5, 2)


def look_ups(tokens, labels, rows, offsets, divisors):
    return (
        F.cross_entropy(F.embedding(tokens, TABLE), labels),
        TABLE.index_add(0, rows, TABLE[:2]) + TABLE[rows].sum(),
        F.embedding_bag(tokens, TABLE, offsets),
        tokens // divisors,
    )


GOOD = [tensor([4, 1]), tensor([0, 1]), tensor([3, 3]), tensor([0, 1]), tensor([2, -1])]
BAD = [(0, -1), (0, 5), (0, 10**9), (1, 2), (2, -1), (2, 10**9), (3, 7), (4, 0)]
"""The position of an input, and a value for its last element."""


def spoiled(position, value):
    inputs = [each.clone() for each in GOOD]
    inputs[position][-1] = value
    return inputs


def outcomes_on(runtime, lowered, calls):
    """For each call, the outputs or the text of the error."""

    def work(target):
        run, outcomes = target.run(lowered), []
        for inputs in calls:
            try:
                outcomes.append(run(*inputs))
            except Exception as error:
                outcomes.append(str(error))
        return outcomes

    return isolated(runtime, work)


@pytest.mark.slow
@every_runtime
def test_a_bad_input_raises_and_the_next_call_is_right(runtime):
    with warnings.catch_warnings():
        warnings.simplefilter("error", decomps.TargetWarning)
        lowered = decomps.lower(exported(look_ups, *GOOD), target=runtime)
    *failures, last = outcomes_on(runtime, lowered, [*(spoiled(*each) for each in BAD), GOOD])
    assert [type(each) for each in failures] == [str] * len(BAD)
    assert_close(last, list(look_ups(*GOOD)))
    assert decomps.rewrite.unchecked(lowered) == []


@pytest.mark.slow
@every_runtime
def test_a_size_beyond_its_bound_and_a_failed_factorisation_raise(runtime):
    def function(x, matrix):
        return x.cummax(0).values, torch.linalg.cholesky(matrix)

    good = randn(4), torch.eye(2) + 1
    program = exported(function, *good, dynamic=({0: Dim("n", max=8)}, None))
    calls = (randn(9), good[1]), (good[0], -good[1]), good
    *failures, last = outcomes_on(runtime, decomps.lower(program, target=runtime), calls)
    assert [type(each) for each in failures] == [str, str]
    assert_close(last, list(function(*good)))


@pytest.mark.slow
@every_runtime
def test_a_stated_condition_a_lower_bound_and_a_size_that_export_fixed_are_checked(runtime):
    def function(count, x, y):
        torch._check(count.item() <= 4)
        return x * count, y * float(y.shape[0])

    good = tensor(2), randn(6), randn(5)
    dynamic = None, {0: Dim("n", min=4, max=8)}, {0: Dim.AUTO(max=8)}
    lowered = decomps.lower(exported(function, *good, dynamic=dynamic), target=runtime)
    bad = [[*good[:i], each, *good[i + 1 :]] for i, each in enumerate([tensor(5), *randn(2, 3)])]
    *failures, last = outcomes_on(runtime, lowered, [*bad, good])
    assert [type(each) for each in failures] == [str] * 3
    assert_close(last, list(function(*good)))


@pytest.mark.slow
@every_runtime
def test_only_the_checks_of_the_branch_that_runs_count(runtime):
    def function(test, rows):
        branches = lambda i: F.embedding(i, TABLE), lambda i: TABLE[:2] + i
        return torch.cond(test, *branches, (rows,))

    lowered = decomps.lower(exported(function, tensor(True), tensor([0, 1])), target=runtime)
    calls = [(tensor(test), tensor([0, -1])) for test in (True, False)]
    failure, (result,) = outcomes_on(runtime, lowered, calls)
    assert isinstance(failure, str)
    assert_close(result, TABLE[:2] + tensor([0, -1]))


def classifier_step():
    model = nn.Sequential(nn.Embedding(5, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
    optimizer = torch.optim.Adam(model.parameters())
    return decomps.training_step(model, tuple(GOOD[:2]), optimizer, loss=F.cross_entropy)


@pytest.mark.slow
@every_runtime
def test_a_failed_step_leaves_the_state_as_it_was(runtime, tmp_path):
    def work(target):
        state = (model := load_bundle(tmp_path)).state
        before, changed = {name: array.copy() for name, array in state.items()}, []
        for inputs in (spoiled(0, -1), spoiled(0, 5), spoiled(1, 2), GOOD):
            try:
                model.step(*inputs[:2])
                failed = False
            except Exception:
                failed = True
            changed.append((failed, any((state[n] != before[n]).any() for n in before)))
        return changed

    classifier_step().save(tmp_path, runtime)
    assert isolated(runtime, work) == [(True, False)] * 3 + [(False, True)]


def test_the_index_in_an_error_names_the_check():
    program = exported(lambda labels: F.cross_entropy(TABLE[:2], labels), tensor([0, 1]))
    lowered = decomps.lower(program, target="onnxruntime")
    with pytest.raises(IndexError):
        lowered.module()(tensor([0, 2]))
    assert "out of range" in decomps.rewrite.checks(lowered)[1]


def test_a_target_that_cannot_fail_gives_nan():
    def function(x):
        torch._assert_async((x > 0).all(), "x must be positive")
        return x + 1, x.sum()

    run = decomps.lower(exported(function, torch.ones(3)), target="minimal").module()
    assert_close(run(torch.ones(3)), function(torch.ones(3)))
    assert all(each.isnan().all() for each in run(-torch.ones(3)))


@pytest.mark.slow
def test_on_such_a_target_a_failed_step_returns_its_state():
    step = classifier_step()
    run = decomps.lower(step.program, target="minimal").module()
    loss, state = run(step.state, *spoiled(1, 2)[:2])
    assert loss.isnan()
    assert_close(state, step.state, rtol=0, atol=0)
    assert not torch.equal(run(step.state, *GOOD[:2])[1]["2.weight"], step.state["2.weight"])


def test_checks_are_dropped_only_on_request():
    program = exported(lambda labels: F.cross_entropy(TABLE[:2], labels), tensor([0, 1]))
    with pytest.warns(decomps.TargetWarning, match="out of range"):
        lowered = decomps.lower(program, target="onnxruntime", checks=False)
    assert lowered.module()(tensor([0, 2])).isfinite()
    assert len(decomps.rewrite.unchecked(lowered)) == 1


@pytest.mark.parametrize(
    "function",
    [lambda i: F.one_hot(i, 2), lambda i: F.embedding(i.sort().values, TABLE[:2])],
    ids=["one_hot", "sorted_values"],
)
def test_an_index_that_no_kernel_sees_is_checked_too(function):
    lowered = decomps.lower(exported(function, tensor([1, 0])), target="onnxruntime")
    assert_close(lowered.module()(tensor([1, 0])), function(tensor([1, 0])))
    assert "index out of range" in decomps.rewrite.checks(lowered)[1]
