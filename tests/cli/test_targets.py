"""`--target`, from a .pt2 file to the runtime's own."""

import importlib.metadata
import json
import os
import runpy

import pytest
import torch
from torch import nn

import decomps
from decomps.runtimes.isolation.client import run_isolated
from tests.cli.test_cli import run, run_json
from tests.helpers import exported, needs, ops_in
from tests.runtimes.running import RUNTIMES


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = nn.EmbeddingBag(9, 4, mode="mean")

    def forward(self, ids, power, *, centres):
        return {"distances": torch.cdist(self.bag(ids), centres, power), "nothing": None}


@pytest.fixture
def source(tmp_path):
    torch.manual_seed(0)
    program = torch.export.export(
        Model(), (torch.randint(9, (2, 3)), 1), {"centres": torch.randn(3, 4)}
    )
    torch.export.save(program, tmp_path / "model.pt2")
    return tmp_path / "model.pt2"


@pytest.mark.slow
@pytest.mark.parametrize("name", [pytest.param(name, marks=needs(name)) for name in RUNTIMES])
def test_lower_writes_a_file_that_the_runtime_runs(name, source):
    runtime = decomps.find_target(name)
    output = source.with_suffix(runtime.suffix)
    result = run("lower", source, "-o", output)
    assert result.exit_code == 0, result.output
    assert "Converting" in result.stderr
    assert "No longer checked" not in result.stdout
    ids, centres = torch.randint(9, (2, 3)), torch.randn(3, 4)
    want = torch.export.load(source).module()(ids, 1, centres=centres)["distances"]
    outputs = [{"role": "output", "dtype": "float32"}]
    ports = {"inputs": [{"role": "batch"}] * 2, "outputs": outputs, "sizes": {}}

    def from_the_file():
        load = runpy.run_path(str(runtime.loader))["load_methods"]
        loaded = load({"model": {"program": output.name, **ports}}, output.parent, {}, None)
        return loaded["model"](ids.numpy(), centres.numpy())

    (got,) = run_isolated(from_the_file, timeout=100, preload=runtime.preload)
    torch.testing.assert_close(torch.from_numpy(got), want)


def test_lower_and_check_take_a_target_s_file(source, tmp_path):
    (file := tmp_path / "npu.json").write_text(json.dumps({"version": 1, "extends": "minimal"}))
    command = "lower", source, "--target", file, "-o", tmp_path / "out.pt2"
    status, result = run_json(*command, "--no-checks")
    assert (status, bool(result["unchecked"])) == (0, True)
    status, result = run_json(*command)
    assert (status, result["unchecked"]) == (0, [])
    assert list(result["passes"]) == list(decomps.pipeline(target=file).names)
    lowered = torch.export.load(tmp_path / "out.pt2")
    assert ops_in(lowered.graph_module) <= set(decomps.find_target("minimal").ops)
    status, report = run_json("check", source, "--target", file)
    assert (status, report["target"]) == (0, "npu")


def test_a_refusal_leaves_the_old_file(tmp_path):
    torch.export.save(exported(torch.linalg.eigvals, torch.eye(3)), tmp_path / "model.pt2")
    (output := tmp_path / "out.pt2").write_bytes(b"precious")
    result = run("lower", tmp_path / "model.pt2", "--target", "minimal", "-o", output)
    assert (result.exit_code, output.read_bytes()) == (1, b"precious")
    assert "linalg_eig" in result.stderr


@pytest.mark.slow
@needs("onnxruntime")
def test_a_converter_that_crashes_leaves_the_old_file(source, monkeypatch):
    def crash(_methods, folder):
        (folder / "model.onnx").write_bytes(b"half")
        os.abort()

    monkeypatch.setitem(vars(decomps.find_target("onnxruntime")), "convert", crash)
    (output := source.with_suffix(".onnx")).write_bytes(b"precious")
    result = run("lower", source, "-o", output)
    assert (result.exit_code, output.read_bytes()) == (1, b"precious")
    assert "SIGABRT" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--target", "executorc", "-o", "out.pt2"], "executorch"),
        (["--target", "absent.json", "-o", "out.pt2"], "cannot read absent.json"),
        (["--target", "iree", "-o", "out.onnx"], "the file of onnxruntime"),
        (["-o", "out.pte"], "pip install 'torch-decomps[executorch]'"),
    ],
)
def test_misuse(arguments, words, source, monkeypatch):
    def absent(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.chdir(source.parent)
    monkeypatch.setattr(importlib.metadata, "version", absent)
    result = run("lower", source, *arguments)
    assert (result.exit_code, words in result.stderr) == (2, True)
