"""`decomps tune`."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F

from decomps.inductor import policy
from decomps.inductor.policy import local as local_policy
from decomps.inductor.tuning import calls, comparison
from decomps.inductor.tuning.cases import CASES
from tests.cli.test_cli import assert_misuse, run, run_json


class Pooling(torch.nn.Module):
    """Two calls that are alike, and one that is narrower."""

    def __init__(self):
        super().__init__()
        self.x = torch.nn.Parameter(torch.randn(600, 32))

    def forward(self, lengths):
        parts = (self.x, self.x.sin(), self.x[:, :4].bfloat16())
        return sum(torch.segment_reduce(x, "sum", lengths=lengths).sum() for x in parts)


def pooling():
    return Pooling(), (torch.full((60,), 10),)


def pooling_step():
    model, inputs = pooling()
    return model, inputs, torch.optim.SGD(model.parameters(), 0.1)


def dense():
    return torch.nn.Linear(3, 2), torch.ones(3)


def misfed():
    return torch.nn.Linear(3, 2), torch.ones(4)


@pytest.fixture
def untimed(monkeypatch):
    monkeypatch.setattr(
        comparison, "measure", lambda _, row: dataclasses.replace(row, kernel_ms=1.0)
    )


@pytest.mark.slow
def test_it_measures_a_model_and_the_backend_reads_the_result(policy_file):
    policy_file.write_text(local_policy.text({"abacus": []}))
    result = run("tune", f"{__name__}:pooling")
    assert result.exit_code == 0, result.stderr
    assert "[2/2] aten.segment_reduce, bfloat16, width 4" in result.stderr
    assert f"Wrote {policy_file}.\n" in result.stdout
    rows = [row for row in policy.rows() if row.is_local]
    assert [(row.width, row.size) for row in rows] == [(32, 19200), (4, 2400)]
    assert all(row.kernel_ms > 0 and row.ours_ms > 0 and row.memory > 0 for row in rows)
    assert "abacus" in local_policy.read(policy_file)


@pytest.mark.slow
@pytest.mark.usefixtures("untimed")
@pytest.mark.parametrize("form", ["model", "step", "file"])
def test_every_form_of_model_gives_the_same_calls(policy_file, form):
    spec = f"{__name__}:pooling{'_step' * (form == 'step')}"
    if form == "file":
        torch.export.save(torch.export.export(*pooling()), spec := policy_file.with_name("m.pt2"))
    status, content = run_json("tune", spec)
    assert (status, content["written"]) == (0, str(policy_file))
    found = [(row["dtype"], row["width"], row["choice"]) for row in content["rows"]]
    assert found == [("float32", 32, "kernel"), ("bfloat16", 4, "kernel")]


def test_options_and_the_backward_tell_the_cases_apart():
    def step(weight, ids, image, grid):
        warped = F.grid_sample(image, grid, "nearest", align_corners=False)
        return F.embedding_bag(ids, weight), weight[ids], warped

    inputs = [torch.ones(9, 5, requires_grad=True), torch.ones(3, 2).long()]
    inputs += [torch.ones(1, 3, 4, 4), torch.zeros(1, 2, 2, 2)]
    found = calls.distinct(calls.calls_of(lambda: calls.forward_and_backward(step, *inputs)))
    assert found[0][0].ops == policy.SCATTER
    assert {(row.ops[0], row.when) for _, row in found[1:]} == {
        ("aten.grid_sampler_2d", "interpolation_mode=1"),
        ("aten._embedding_bag", "mode=0|1"),
        ("aten._embedding_bag_backward", "mode=0|1"),
    }


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.ops.split()[0]} {case.when}")
def test_every_step_calls_its_ops_at_the_width_asked_for(case):
    assert comparison.seen_in(case, comparison.build(case, 512, 6, "cpu", "float32")).width == 6


def test_an_op_that_cannot_be_measured_is_a_finding_and_the_others_are_kept(
    policy_file, monkeypatch
):
    def measure(_, row):
        if row.width == 32:
            raise RuntimeError("no compiler")
        return dataclasses.replace(row, kernel_ms=1.0)

    monkeypatch.setattr(comparison, "measure", measure)
    result = run("tune", f"{__name__}:pooling")
    assert result.exit_code == 1
    assert "width 32: RuntimeError: no compiler" in result.stderr
    assert [row.width for row in local_policy.rows()] == [4]


def test_a_model_without_such_ops_writes_nothing(policy_file):
    result = run("tune", f"{__name__}:dense")
    assert (result.exit_code, policy_file.exists()) == (0, False)
    assert "Nothing to tune" in result.stdout


def test_a_file_of_another_kind_is_not_overwritten(policy_file):
    policy_file.write_text("my notes")
    assert_misuse(run("tune", f"{__name__}:pooling"), "cannot add to .*not JSON")
    assert policy_file.read_text() == "my notes"


def test_misuse(policy_file):
    assert_misuse(run("tune", f"{__name__}:pooling", "-o", policy_file.parent), "it is a folder")
    result = run("tune", f"{__name__}:misfed")
    assert result.exit_code == 2
    assert "fails in eager" in result.stderr
