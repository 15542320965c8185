import json

import pytest
import torch
from click.testing import CliRunner
from torch import nn

import decomps
from decomps.cli import cli
from tests.training.test_models import MODELS, Formula, layers
from tests.training.twins import Regression, close, eager_step, pairs, sgd

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::decomps.TargetWarning")]


def classifier():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(9, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Linear(4, 3))
    model[3].bias.requires_grad_(False)
    rows = {0: torch.export.Dim("rows", min=2, max=16)}
    return decomps.training_step(
        model,
        labelled(6),
        torch.optim.AdamW(model.parameters(), lr=0.05),
        (rows, rows),
        loss=nn.CrossEntropyLoss(),
        outputs=lambda logits: {"logits": logits},
    )


def labelled(rows):
    return torch.randint(5, (rows,)), torch.randint(3, (rows,))


def regression():
    torch.manual_seed(0)
    model = Regression()
    return model, pairs()[0], sgd(model.parameters())


@pytest.mark.parametrize("runtime", ["onnxruntime", "executorch", "iree"])
def test_each_runtime_trains_in_place_with_eagers_masks(runtime):
    """Some rows of the embedding have no gradient, and are NaN without Adam's epsilon."""
    pytest.importorskip(runtime)
    report = decomps.check(classifier(), [labelled(n) for n in (6, 9, 16, 4)], target=runtime)
    assert report.ok, report
    assert report.losses[runtime] == pytest.approx(report.losses["eager"], rel=1e-4)


def swapping(m, x):
    result = m.a(x) + m.one - 2 * m.other
    m.one, m.other = m.other, m.one.T.T
    return result


def squaring(m, x):
    result = m.a(x) @ m.matrix
    m.matrix = m.matrix + m.matrix @ m.matrix
    return result


def queueing(m, x):
    result = m.a(x) + m.queue[:6]
    m.queue = torch.cat([x, m.queue[:-6]])
    return result


def reading_old_and_new(m, x):
    new = m.total + x.sum(0)
    result = m.a(x) * (new - m.total * new).tanh()
    m.total = new
    return result


def reading_late(m, x):
    old, m.matrix = m.matrix, m.matrix - x[:4]
    return m.a(x) @ old.T


HAZARDS = {
    swapping: {"one": (6, 4), "other": (6, 4)},
    squaring: {"matrix": (4, 4)},
    queueing: {"queue": (24, 4)},
    reading_old_and_new: {"total": (4,)},
    reading_late: {"matrix": (4, 4)},
}


@pytest.mark.parametrize("runtime", ["onnxruntime", "executorch", "iree"])
@pytest.mark.parametrize("formula", HAZARDS)
def test_a_buffer_is_read_before_it_is_written(formula, runtime):
    pytest.importorskip(runtime)
    buffers = {name: torch.randn(shape) / 4 for name, shape in HAZARDS[formula].items()}
    model = Formula(formula, **buffers, **layers())
    step = decomps.training_step(model, pairs()[0], sgd(model.parameters()))
    report = decomps.check(step, pairs(3), target=runtime)
    assert report.ok, report


def test_the_order_holds_in_the_graph_that_onnx_runtime_makes(tmp_path):
    onnxruntime, onnx = map(pytest.importorskip, ["onnxruntime", "onnx"])
    decomps.training_step(*regression()).save(tmp_path, "onnxruntime")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(tmp_path / "step.onnx", options)
    graph = onnx.load(options.optimized_model_filepath).graph
    before = {}
    for node in graph.node:
        sources = [] if node.op_type == "Shape" else node.input
        before |= dict.fromkeys(
            node.output, set(node.output).union(*(before.get(n, ()) for n in sources))
        )
    readers = [n for n in graph.node if "layers.2.weight" in n.input and n.op_type != "Shape"]
    assert len(readers) >= 3
    assert all(node.output[0] in before["new.layers.2.weight"] for node in readers)


@pytest.mark.parametrize("name", ["complex weights", "tied", "a mask by the data"])
def test_unusual_states(name):
    pytest.importorskip("onnxruntime")
    model = MODELS[name]()
    step = decomps.training_step(model, pairs()[0], torch.optim.Adam(model.parameters()))
    report = decomps.check(step, pairs(2), target="onnxruntime")
    assert report.ok, report


def test_the_description_tells_how_to_run_the_file(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    from safetensors.numpy import load_file

    (step := classifier()).save(folder := tmp_path / "new" / "folder", "onnxruntime")
    about = json.loads((folder / "step.json").read_text())
    session = onnxruntime.InferenceSession(folder / about["program"])
    assert about["version"] == 1
    for key, ports in [("inputs", session.get_inputs()), ("outputs", session.get_outputs())]:
        assert [(e["name"], e["shape"]) for e in about[key]] == [(p.name, p.shape) for p in ports]
    assert list(about["sizes"].values()) == [{"min": 2, "max": 16}]
    state, (x, labels) = load_file(folder / about["state"]), labelled(7)
    results = session.run(None, state | {"input": x.numpy(), "target": labels.numpy()})
    got = {e["name"]: torch.tensor(r) for e, r in zip(about["outputs"], results, strict=True)}
    loss, new, outputs = step.program.module()(step.state, x, labels)
    changed = {e["name"] for e in about["inputs"] if e.get("updated")}
    assert step.state.keys() - changed == {
        "3.bias",
        *(f"optimizer.group0.{n}" for n in ("lr", "betas", "weight_decay")),
    }
    updates = {f"new.{name}": new[name] for name in changed}
    close(got, {"loss": loss, "output.logits": outputs["logits"], **updates})


def test_an_input_with_the_name_of_a_parameter(tmp_path):
    pytest.importorskip("onnxruntime")
    model = Formula(lambda m, x: x * m.x, x=nn.Parameter(torch.ones(4)))
    decomps.training_step(model, pairs()[0]).save(tmp_path, "onnxruntime")
    about = json.loads((tmp_path / "step.json").read_text())
    names = [entry["name"] for entry in about["inputs"] + about["outputs"]]
    assert names == ["x", "batch.x", "y", "loss", "gradient.x"]


def test_a_failure_leaves_the_folder_as_it_was(tmp_path):
    pytest.importorskip("executorch")
    (tmp_path / "step.pte").write_text("old")
    model = Formula(lambda m, x: m.a(x) * torch.linalg.eigvals(x[:4]).abs(), **layers())
    with pytest.raises(decomps.LoweringError, match="eig"):
        decomps.training_step(model, pairs()[0]).save(tmp_path, "executorch")
    with pytest.raises(decomps.TrainingError, match="minimal has no file format"):
        decomps.training_step(*regression()).save(tmp_path, "minimal")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"step.pte": "old"}


def command(*arguments):
    return CliRunner().invoke(cli, list(map(str, arguments)))


def test_the_command_ships_what_it_has_verified(tmp_path):
    pytest.importorskip("onnxruntime")
    result = command(
        "ship", f"{__name__}:regression", "-o", tmp_path, "--target", "onnxruntime", "--json"
    )
    assert result.exit_code == 0, result.output
    model, batch, optimizer = regression()
    want = [eager_step(model, optimizer, batch).item() for _ in range(2)]
    assert json.loads(result.stdout)["losses"]["onnxruntime"] == pytest.approx(want, rel=1e-5)
    assert {"step.onnx", "step.json", "state.safetensors"} < {p.name for p in tmp_path.iterdir()}


def test_the_command_writes_nothing_after_a_finding(tmp_path, tmp_path_factory, monkeypatch):
    pytest.importorskip("onnxruntime")
    runtime, idle = (
        decomps.find_target("onnxruntime"),
        tmp_path_factory.mktemp("idle") / "loader.py",
    )
    idle.write_text(runtime.loader.read_text().replace("state[name])", "state[name].copy())"))
    monkeypatch.setitem(vars(runtime), "loader", idle)
    result = command(
        "ship", f"{__name__}:regression", "-o", tmp_path / "out", "--target", "onnxruntime"
    )
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "new layers.0.weight" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([f"{__name__}:regression"], "name a runtime"),
        ([f"{__name__}:regression", "--target", "minimal"], "no file format"),
        ([f"{__name__}:pairs", "--target", "onnxruntime"], "must return a training step"),
    ],
)
def test_misuse_of_the_command(tmp_path, arguments, cause):
    pytest.importorskip("onnxruntime")
    result = command("ship", *arguments, "-o", tmp_path / "out")
    assert (result.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert cause in result.stderr


def test_the_check_command_writes_a_page(tmp_path):
    result = command("check", f"{__name__}:regression", "--steps", 3, "--html", tmp_path / "a.html")
    assert result.exit_code == 0, result.output
    assert (tmp_path / "a.html").read_text().count("<polyline") == 2
