"""Pipelines, and passes that are written with public names alone."""

import collections

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import decomps
from decomps import ir
from tests.helpers import exported, ops_in

aten = torch.ops.aten
pytestmark = pytest.mark.filterwarnings("ignore::decomps.TargetWarning")


def square_as_silu(editor):
    """Not the same function, so that a test can tell."""
    for node in editor.nodes():
        if node.target is aten.mul.Tensor and node.args[0] is node.args[1]:
            editor.replace(node, editor.insert(node, aten.silu.default, node.args[0]))


def targets_in(program):
    return [node.target for node in program.graph.nodes]


def test_a_pipeline_lists_and_times_the_passes_that_its_target_chooses():
    pipeline = decomps.pipeline(target="onnxruntime")
    assert {"move_to_cpu", "protect_small_constants"} <= set(pipeline.names)
    assert "unroll_loops" in set(decomps.pipeline(target="minimal").names) - set(pipeline.names)
    assert [line.split()[0] for line in str(pipeline).splitlines()] == list(pipeline.names)
    result = pipeline.run(program := exported(F.mish, torch.randn(3)))
    assert list(result.seconds) == list(pipeline.names)
    assert result.seconds["decompose"] > 0
    assert (
        result.program.graph_module.code
        == decomps.lower(program, target="onnxruntime").graph_module.code
    )


@pytest.mark.parametrize("target", [None, "minimal", "onnxruntime", "executorch", "iree"])
def test_every_pass_says_what_it_does(target):
    pipeline = decomps.pipeline(lower="view_as_real", target=target, max_size=8)
    assert [each.name for each in pipeline if not each.summary.endswith(".")] == []


def test_a_pipeline_stops_after_any_pass_with_a_program_that_runs():
    x, pipeline = torch.randn(3), decomps.pipeline(target="minimal", max_size=8)
    program = exported(F.silu, x)
    stages = {name: pipeline.until(name)(program) for name in pipeline.names}
    for name, stage in stages.items():
        assert_close(stage.module()(x), F.silu(x), msg=name)
    assert aten.silu.default in targets_in(stages["lift_constants"])
    assert aten.silu.default not in targets_in(stages["decompose"])


@pytest.mark.parametrize("target", [None, "minimal"])
def test_what_a_user_s_pass_inserts_is_lowered_too(target):
    program = exported(lambda x: x * x, x := torch.randn(3))
    lowered = decomps.pipeline(target=target).after("decompose", square_as_silu)(program)
    assert_close(lowered.module()(x), F.silu(x))
    assert aten.silu.default not in ops_in(lowered.graph_module)
    assert_close(program.module()(x), x * x)


def test_an_illegal_op_from_a_late_pass_is_refused():
    pipeline = decomps.pipeline(target="minimal").before("check_legality", square_as_silu)
    with pytest.raises(decomps.LoweringError, match="silu"):
        pipeline(exported(lambda x: x * x, torch.randn(3)))


def test_a_target_carries_a_pass_into_check_and_the_original_does_not():
    minimal, x = decomps.find_target("minimal"), torch.randn(3)
    spoiled = minimal.with_passes(lambda passes: passes.after("decompose", square_as_silu))
    assert list(decomps.check(lambda x: x * x, x, target=spoiled).differences) == ["output"]
    assert decomps.check(lambda x: x * x, x, target=minimal).ok


def test_a_pass_can_trace_a_function_and_report_a_loss():
    def approximate(editor, terms):
        for node in editor.graph.find_nodes(op="call_function", target=aten.sin.default):
            editor.retrace(node, lambda x: x - x**3 / 6 * (terms > 1))
            ir.report_loss("sin became a series")

    pipeline = decomps.Pipeline([decomps.Pass.of(approximate, terms=2)])
    with pytest.warns(decomps.TargetWarning, match="sin became a series"):
        program = pipeline(exported(torch.sin, x := torch.randn(3)))
    assert_close(program.module()(x), x - x**3 / 6)


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda p: p.until("decompos"), ValueError, "decompose"),
        (lambda p: p.after("decompose", square_as_silu, square_as_silu), ValueError, "two passes"),
        (lambda p: p.before("decompose", "simplify"), TypeError, "function of a GraphEditor"),
        (lambda p: p(nn.ReLU()), TypeError, "torch.export.export"),
    ],
)
def test_misuse_names_the_cause(misuse, error, words):
    with pytest.raises(error, match=words):
        misuse(decomps.pipeline())


@pytest.mark.parametrize(("stage", "count"), [(None, 1), ("lift_constants", 2), ("decompose", 2)])
def test_a_marked_node_is_not_merged_nor_are_its_parts(stage, count):
    def mark(editor):
        calls = [node for node in editor.graph.nodes if node.op == "call_function"]
        for node in calls[len(calls) // 2 :]:
            ir.forbid_merging(node)

    program = exported(lambda x: (x.sigmoid(), x.sigmoid()), torch.randn(3))
    pipeline = decomps.pipeline(target="minimal")
    lowered = (pipeline.after(stage, mark) if stage else pipeline)(program)
    assert targets_in(lowered).count(aten.exp.default) == count


def test_the_nodes_of_a_step_keep_their_phase_through_lowering_and_saving(tmp_path):
    model = nn.Linear(4, 3, bias=False)
    optimizer = torch.optim.Adagrad(model.parameters())
    step = decomps.training_step(model, torch.randn(2, 4), optimizer, loss=lambda y: y.sin().sum())
    torch.export.save(decomps.lower(step.program, target="minimal"), tmp_path / "step.pt2")
    for program in (step.program, torch.export.load(tmp_path / "step.pt2")):
        phases = collections.defaultdict(list)
        for node in program.graph.nodes:
            if node.op == "call_function":
                phases[node.target.__name__.split(".")[0].rstrip("_")].append(ir.phase_of(node))
        assert all(map(all, phases.values()))
        assert (phases["sin"], phases["cos"], phases["sqrt"]) == (
            ["forward"],
            ["backward"],
            ["update"],
        )
        assert phases["mm"] == ["forward", "backward"]
    assert {
        ir.phase_of(node) for node in decomps.lower(exported(abs, torch.ones(1))).graph.nodes
    } == {None}
