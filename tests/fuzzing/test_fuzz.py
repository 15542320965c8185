"""`decomps fuzz` finds planted faults, raises no false alarm, and finds none on the runtimes."""

import json
import math
import subprocess
import sys

import pytest
import torch
from click.testing import CliRunner
from torch import tensor

import decomps
from decomps.cli import cli
from decomps.fuzzing import execution, generation, oracle, scripts, shrinking
from decomps.fuzzing.program import Program
from decomps.fuzzing.templates import FAMILIES
from tests.runtimes.running import every_runtime

aten = torch.ops.aten


def program_of(*expressions, **inputs):
    statements = {f"v{i}": each for i, each in enumerate(expressions)}
    return Program(statements, [*statements][-1:], {}, [inputs])


def difference(program, got):
    (expected,) = oracle.expectations(program, program.calls[0], seeds=3)
    return expected.difference(got)


def test_a_seed_gives_one_program():
    first, again, other = (
        generation.generate(n, generation.DTYPES, [*FAMILIES]) for n in (3, 3, 4)
    )
    assert first.source() == again.source() != other.source()
    torch.testing.assert_close(first.calls, again.calls, equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_every_template_gives_a_statement_that_eager_takes(family, monkeypatch):
    for template in FAMILIES[family]:
        monkeypatch.setattr(generation, "FAMILIES", {family: [template]})
        monkeypatch.setattr(generation, "_MOST_TRIES", 3)
        drawn = (generation.generate(seed, generation.DTYPES, [family]) for seed in range(300))
        assert any(program.statements for program in drawn), template


def test_an_element_that_hangs_on_a_rounding_is_not_judged():
    program = program_of("(a * 10).floor()", a=tensor([0.3, 0.35]))
    assert difference(program, tensor([2.0, 3])) is None
    assert "at (1,): 4.0, where eager gives 3.0" in difference(program, tensor([3.0, 4]))


def test_cancellation_widens_the_tolerance_only_as_far_as_it_goes():
    x = torch.linspace(999, 1001, 8)
    program = program_of("F.layer_norm(a, [8])", a=x)
    assert difference(program, torch.layer_norm(x.double(), [8]).float()) is None
    assert difference(program, (x - x.mean()) / (x.square().mean() - x.mean() ** 2).sqrt())


def test_nan_and_infinity_must_be_where_eager_has_them():
    program = program_of("a.amax(1)", a=tensor([[1, math.nan], [math.inf, 0]]))
    assert difference(program, tensor([math.nan, math.inf])) is None
    assert difference(program, tensor([1, math.inf]))
    assert difference(program, tensor([math.nan, 3e38]))


def test_an_infinity_is_judged_unless_its_weight_is_a_rounding_error():
    """Eager's own kernels differ on the middle element, with and without FMA."""
    program = program_of('F.interpolate(a, 5, mode="linear")', a=tensor([[[math.inf]]]))
    assert difference(program, tensor([[[math.nan] * 3 + [math.inf] * 2]])) is None
    assert difference(program, tensor([[[math.nan] * 4 + [math.inf]]]))


def test_gelu_may_give_zero_only_where_its_sum_cancels():
    program = program_of('F.gelu(a, approximate="tanh").sign()', a=tensor([-7.0, -6]).double())
    assert difference(program, tensor([0.0, -1]).double()) is None
    assert difference(program, tensor([-1.0, 0]).double())


def test_a_sum_may_overflow_only_to_a_sign_that_some_order_gives():
    rows = tensor([[-3e38, 3e38, -3e38, 3e38, -3e38], [-3e38, 3e38, -3e38, 1, -3e38]])
    program = program_of("a.sum(1) > 0", a=rows)
    assert difference(program, tensor([True, False])) is None
    assert difference(program, tensor([False, True]))


def test_a_result_that_is_more_exact_than_eager_s_is_right():
    program = program_of("a.cosh()", a=torch.full((32,), 89))
    assert difference(program, torch.full((32,), math.cosh(89))) is None
    program = program_of("F.softplus(a).sign()", a=tensor([-103.1] * 32 + [-200]))
    assert difference(program, tensor([1.0] * 32 + [0])) is None
    assert difference(program, torch.ones(33))


def test_a_cast_of_nan_to_an_integer_is_not_judged():
    program = program_of("a.long()", a=tensor([math.nan]))
    with pytest.raises(oracle.Undefined):
        oracle.expectations(program, program.calls[0], seeds=3)


def wrong_maximum(editor):
    for node in editor.graph.find_nodes(op="call_function", target=aten.amax.default):
        editor.retrace(node, lambda x, *args: x.nan_to_num(-math.inf, math.inf).amax(*args))


@pytest.mark.slow
def test_a_planted_fault_is_found_and_shrunk():
    target = decomps.find_target("minimal").with_passes(
        lambda passes: passes.before("simplify", wrong_maximum)
    )
    values = tensor([[1, math.nan, 2, 0], [3, 4, 5, 6]])
    program = program_of("a + 1", "v0.abs()", "v1.amax(1)", "v2 * 2", a=values)

    def attempt(each):
        return execution.outcomes(target, [each], 120)[0]

    small, outcome = shrinking.shrink(program, attempt(program), attempt)
    assert (outcome.verdict, [*small.statements.values()]) == ("wrong", ["v1.amax(1)"])
    assert small.calls[0]["v1"].shape == (1, 2)


@pytest.mark.slow
def test_a_script_passes_once_the_fault_is_gone(tmp_path):
    program = generation.generate(0, [torch.float32], ["sums"])
    outcome = execution.Outcome("wrong", 'a text\nimport sys; sys.exit("ran")', 1)
    (tmp_path / "script.py").write_text(scripts.script(program, outcome, "minimal"))
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.slow
@every_runtime
def test_a_short_run_finds_nothing(runtime):
    result = CliRunner().invoke(cli, ["fuzz", "--target", runtime, "--count", "12", "--json"])
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["counts"]["passed"] >= 10


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["--target", "onxruntime"], "unknown target"), (["--target=minimal", "--only=zz"], "family")],
)
def test_misuse_names_its_cause(arguments, words):
    result = CliRunner().invoke(cli, ["fuzz", *arguments])
    assert (result.exit_code, words in result.output) == (2, True)
