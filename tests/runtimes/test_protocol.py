"""The protocol of a runtime, kept by the built-in ones and by one in a package of its own."""

import ast
import importlib
import importlib.metadata
import json
import subprocess
import sys

import pytest
import torch
from torch import nn

import decomps
from decomps.core.arrays import to_array, to_tensor
from decomps.lowering import targets
from decomps.runtimes.isolation.client import run_isolated
from decomps.testing import assert_runtime_conforms
from tests.cli.test_cli import run, run_json
from tests.helpers import ROOT
from tests.runtimes.running import RUNTIMES, every_runtime

EXAMPLE = ROOT / "examples" / "numpy_runtime"
FOR_RUNTIMES = ("long_sums", "pt2e", "repairs", "signed_zeros")
SPOILED = """
def spoiled(method):
    kept = []

    def call(*inputs):
        outputs = method(*inputs)
        if fault == "written inputs":
            inputs[0][...] = 0
        for old in kept if fault == "reused outputs" else ():
            old[...] = 0
        kept[:] = outputs
        return [np.array(each + 1) for each in outputs] if fault == "wrong values" else outputs

    return call

def load_methods(methods, folder, state, threads):
    def state_of(name):
        is_apart = fault == "state for each method" and name == "read"
        return dict(state) if fault == "private state" or is_apart else state

    return {name: spoiled(_load(each, folder, state_of(name))) for name, each in methods.items()}
"""
PUBLIC = ("decomps", "decomps.ir", "decomps.runtimes")


def imported_names(folder):
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from (prefix + each.name for each in node.names)


@pytest.mark.parametrize(
    "folder", [EXAMPLE, *(ROOT / "decomps" / "runtimes" / name for name in RUNTIMES)], ids=str
)
def test_a_runtime_imports_only_public_names(folder):
    public = {f"{m}.{name}" for m in PUBLIC for name in importlib.import_module(m).__all__}
    own = f"decomps.runtimes.{folder.name}."
    used = {name for name in imported_names(folder) if name.startswith(("decomps.", "metas"))}
    assert "decomps.runtimes.Runtime" in used
    shared = own, *(f"decomps.runtimes.{name}" for name in FOR_RUNTIMES)
    assert {name for name in used if not name.startswith(shared)} <= public


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint64, torch.bfloat16, torch.float8_e5m2])
def test_arrays_share_a_tensor_s_memory_and_keep_its_values(dtype):
    tensor = torch.tensor([[1, 0], [1, 1]]).to(dtype)
    array = to_array(tensor)
    assert array.astype("float32").tolist() == [[1, 0], [1, 1]]
    assert (to_tensor(array).dtype, to_tensor(array).data_ptr()) == (dtype, tensor.data_ptr())


@pytest.mark.slow
@every_runtime
def test_the_built_in_runtimes_conform(runtime):
    preload = decomps.find_target(runtime).preload
    run_isolated(assert_runtime_conforms, runtime, timeout=500, preload=preload)


def test_the_built_in_runtimes_are_found_with_or_without_their_entry_points(monkeypatch):
    declared = importlib.metadata.entry_points(group=targets.ENTRY_POINT_GROUP)
    none = importlib.metadata.EntryPoints([])
    monkeypatch.setattr(targets, "entry_points", lambda group: none)
    found = {each.name: each.value for each in targets._entry_points()}
    assert found.keys() == set(RUNTIMES)
    assert {each.name: each.value for each in declared if each.name in found} in (found, {})


@pytest.mark.parametrize(
    ("values", "words"),
    [
        (["absent:RUNTIME"], "cannot load the runtime odd from absent:RUNTIME.*No module"),
        (["os:sep"], "must be a runtime named odd"),
        (["decomps.lowering.minimal:TARGET"], "must be a runtime named odd"),
        (["one:RUNTIME", "other:RUNTIME"], "two packages"),
    ],
)
def test_a_bad_entry_point_names_its_cause_and_harms_no_other(values, words, monkeypatch):
    from decomps.runtimes.discovery import runtime_for_suffix

    odd = [importlib.metadata.EntryPoint("odd", v, targets.ENTRY_POINT_GROUP) for v in values]
    monkeypatch.setattr(targets, "entry_points", lambda group: importlib.metadata.EntryPoints(odd))
    with pytest.raises(ValueError, match=words):
        decomps.find_target("odd")
    assert runtime_for_suffix(".onnx").name == "onnxruntime"


def regression():
    model = nn.Sequential(nn.Linear(4, 5), nn.GELU(), nn.Dropout(0.2), nn.Linear(5, 3))
    batch, optimizer = (
        (torch.randn(6, 4), torch.randint(3, (6,))),
        torch.optim.Adam(model.parameters()),
    )
    return decomps.training_step(model, batch, optimizer, loss=nn.CrossEntropyLoss())


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """The example's runtime, installed with pip into a folder that is on the path."""
    site = tmp_path_factory.mktemp("site")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
    subprocess.run([*pip, "--no-build-isolation", "--target", site, EXAMPLE], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        yield decomps.find_target("numpy")
    targets._named.cache_clear()


@pytest.mark.slow
class TestInstalledRuntime:
    def test_it_conforms(self, example):
        assert_runtime_conforms("numpy")

    def test_lower_and_check_take_its_name(self, example, tmp_path):
        model, x = nn.Sequential(nn.Conv1d(2, 3, 2), nn.Softmax(1)), torch.randn(2, 2, 5)
        torch.export.save(torch.export.export(model, (x,)), source := tmp_path / "model.pt2")
        for arguments in (["--target", "numpy"], []):
            result = run("lower", source, "-o", tmp_path / "model.npz", *arguments)
            assert (result.exit_code, "verified with numpy" in result.stdout) == (0, True)
        status, report = run_json("check", source, "--target", "numpy", "--training")
        assert (status, report["target"], report["ok"]) == (0, "numpy", True)

    def test_ship_takes_its_name(self, example, tmp_path):
        status, report = run_json(
            "ship", f"{__name__}:regression", "--target", "numpy", "-o", tmp_path
        )
        assert (status, report["notes"]) == (0, [])
        assert report["losses"]["numpy"] == pytest.approx(report["losses"]["eager"], rel=1e-5)
        assert json.loads((tmp_path / "step.json").read_text())["program"] == "step.npz"

    def test_probe_takes_its_name(self, example, tmp_path):
        (file := tmp_path / "ops.json").write_text(
            '{"version": 1, "ops": {"sin": {"dtypes": "int8"}}}'
        )
        options = ["--only", r"aten\.(exp|tanh)\.", "--tests", "^(exp|tanh)$", "-o", file]
        status, result = run_json("probe", "numpy", *options)
        supports = {row["op"]: row["support"] for row in result["ops"]}
        exp = {"dtypes": "float32 float64"}
        assert (status, supports) == (0, {"aten.exp.default": exp, "aten.tanh.default": None})
        assert json.loads(file.read_text())["ops"] == {
            "aten.exp.default": exp,
            "sin": {"dtypes": "int8"},
        }
        assert torch.ops.aten.exp.default in decomps.find_target(file).ops

    @pytest.mark.parametrize(
        ("fault", "rule"),
        [
            ("private state", "must hold the updates"),
            ("state for each method", "must share the state"),
            ("reused outputs", "outputs of earlier calls"),
            ("written inputs", "leave its inputs"),
            ("wrong values", "eager's outputs"),
        ],
    )
    def test_the_conformance_test_finds_a_broken_rule(self, example, fault, rule, tmp_path):
        (broken := example.with_options({})).loader = tmp_path / "loader.py"
        broken.loader.write_text(f"{example.loader.read_text()}\nfault = {fault!r}{SPOILED}")
        with pytest.raises(AssertionError, match=rule):
            assert_runtime_conforms(broken)
