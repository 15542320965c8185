import json
import os
import re
import sys
import zipfile

import pytest
import torch
import torch.nn.functional as F
from click.testing import CliRunner

import decomps
from decomps.cli import cli, loading
from tests.helpers import Function, leftovers, ops_in, run_python

aten = torch.ops.aten
STOCK = "torch._decomp:core_aten_decompositions"


class Attention(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.project = torch.nn.Linear(4, 4)

    def forward(self, x, *, gain):
        x = self.project(x)
        return F.silu(F.scaled_dot_product_attention(x, x, x)).tan() * gain


def factory():
    return Attention(), (torch.randn(2, 3, 5, 4),), {"gain": torch.ones(1)}


def misfed():
    return torch.nn.Linear(3, 2), torch.ones(4)


def deadly_table():
    return {**decomps.table(), aten.silu.default: lambda x: os._exit(139)}


def run(*arguments):
    return CliRunner().invoke(cli, [str(each) for each in arguments], catch_exceptions=False)


def run_json(*arguments):
    result = run(*arguments, "--json")
    content = json.loads(result.stdout)
    assert content["version"] == 1
    return result.exit_code, content


def assert_misuse(result, message):
    assert result.exit_code == 2
    (line,) = result.stderr.splitlines()
    assert re.search(message, line)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("programs") / "model.pt2"
    torch.export.save(torch.export.export(*factory()), path)
    return path


def test_check(program, tmp_path):
    result = run("check", program)
    assert (result.exit_code, result.stdout[:3]) == (0, "OK:")
    status, report = run_json(
        "check", "tests.cli.test_cli:factory", "--table", STOCK, "--scripts", tmp_path
    )
    assert (status, report["ok"], len(report["culprits"])) == (1, False, 1)
    assert [file.read_text() for file in tmp_path.iterdir()] == [report["culprits"][0]["script"]]


def test_lower(program, tmp_path):
    output = tmp_path / "out.pt2"
    assert (
        run(
            "lower", program, "-o", output, "--keep", "silu, aten::gelu", "--lower", "tan"
        ).exit_code
        == 0
    )
    graph = torch.export.load(output).graph_module
    assert leftovers(graph) == {"aten.silu.default"}
    assert aten.tan.default not in ops_in(graph)
    assert list(tmp_path.iterdir()) == [output]


def test_lower_names_what_the_backend_lacks(program, tmp_path):
    (tmp_path / "ops.txt").write_text("add, sin")
    status, result = run_json(
        "lower", program, "-o", tmp_path / "out.pt2", "--supported", tmp_path / "ops.txt"
    )
    left = {row["op"] for row in result["leftovers"]}
    assert (status, result["written"]) == (1, str(tmp_path / "out.pt2"))
    assert "aten.cos.default" in left
    assert not left & {"aten.sin.default", "aten.tan.default"}


@pytest.mark.parametrize("entry", [lambda self: self, lambda self: 1 / 0], ids=["wrong", "raises"])
def test_a_failed_lowering_harms_no_file(entry, program, tmp_path, own_registries):
    decomps.register(aten.silu.default, replaces="a test")(entry)
    output = tmp_path / "out.pt2"
    output.write_bytes(b"precious")
    result = run("lower", program, "-o", output)
    assert (result.exit_code, result.stderr[:15]) == (1, "Nothing written")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"precious"]


def rewritten(program, path, edit):
    with zipfile.ZipFile(program) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            target.writestr(
                name, edit(data.decode()) if name.endswith("models/model.json") else data
            )


def from_the_future(text):
    content = json.loads(text) | {
        "torch_version": "9.1.0",
        "schema_version": {"major": 99, "minor": 1},
    }
    return json.dumps(content)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda good, bad: None, "cannot read .*No such file"),
        (lambda good, bad: bad.mkdir(), "cannot read"),
        (lambda good, bad: bad.write_bytes(b""), "not a .pt2 file"),
        (lambda good, bad: bad.write_bytes(good.read_bytes()[:2000]), "truncated"),
        (lambda good, bad: torch.save({}, bad), "holds no exported program"),
        (lambda good, bad: rewritten(good, bad, from_the_future), "saved by torch 9.1.0"),
        (
            lambda good, bad: rewritten(good, bad, lambda t: t.replace("aten.tan", "my.op")),
            "op my.op",
        ),
    ],
)
def test_a_bad_file_gets_one_line(spoil, message, program, tmp_path):
    bad = tmp_path / "bad.pt2"
    spoil(program, bad)
    assert_misuse(run("check", bad), message)
    assert_misuse(run("lower", bad, "-o", tmp_path / "out.pt2"), message)
    assert not (tmp_path / "out.pt2").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "tests.cli.test_cli:misfed"], "the model refuses these inputs"),
        (["check", "nowhere:factory"], "cannot import nowhere:factory"),
        (["check", "os:getcwd"], r"must return \(model, inputs\)"),
        (["check", "tests.cli.test_cli:factory", "--table", "os:sep"], "must be a table"),
        (["explain", "huber_los"], "did you mean aten.huber_loss"),
        (["ops", "("], "bad pattern"),
        (["ops", "zzz"], "no op matches"),
        (["audit", "--only", "zzz"], "no OpInfo entry"),
        (["lower", "in.pt2", "-o", "no/such/out.pt2"], "there is no folder"),
    ],
)
def test_misuse_gets_one_line(arguments, message):
    assert_misuse(run(*arguments), message)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_op_lists_work_as_people_type_them(encoding, tmp_path):
    text = '# café\r\ntorch.ops.aten.add.Tensor, aten::mm.default;\r\n\r\n - "relu",  # last\r\n'
    (tmp_path / "ops.txt").write_bytes(text.encode(encoding))
    found = {op for op in loading.op_file(tmp_path / "ops.txt") if op._overloadname != "out"}
    assert found == {aten.add.Tensor, aten.mm.default, aten.relu.default}


def test_an_unknown_op_in_a_list_is_placed(program, tmp_path):
    (tmp_path / "ops.txt").write_text("add\nrellu\n")
    result = run("lower", program, "-o", tmp_path / "out.pt2", "--supported", tmp_path / "ops.txt")
    assert_misuse(result, "line 2: unknown op 'rellu'; did you mean aten.relu")


def test_explain():
    status, content = run_json("explain", "aten::huber_loss")
    (about,) = content["overloads"]
    assert (status, about["core"], about["decomposition"]["by"]) == (0, False, "decomps")
    assert "loss.py:" in about["decomposition"]["source"]
    assert "promotes the dtype" in about["meta"]["why"]
    assert "where.self" in about["graph"]


def test_explain_shows_the_policy():
    rows = run_json("explain", "segment_reduce")[1]["overloads"][0]["inductor_policy"]
    assert {row["when"] for row in rows} == {"reduce=sum|mean", "reduce=max|min"}
    assert re.search(
        r"\n +ours +reduce=sum\|mean +cpu +float32", run("explain", "segment_reduce").stdout
    )
    assert "not measured" in run("explain", "huber_loss").stdout


@pytest.mark.parametrize(
    "op", ["_embedding_bag_backward", "grid_sampler_2d_backward", "segment_reduce", "silu"]
)
def test_explain_finds_an_example(op):
    assert re.search(r"lowers to:\n.*\n +v\d+ = ", run("explain", op).stdout)


def test_ops():
    _, content = run_json("ops", "*pdist_backward*")
    assert content["ops"] == [
        {"op": "aten._pdist_backward.default", "stock": "none", "decomps": "added", "meta": "metas"}
    ]
    assert re.search(r"aten.huber_loss.default +entry +replaced", run("ops").stdout)


@pytest.mark.slow
def test_audit_survives_a_crash(tmp_path):
    page = tmp_path / "audit.html"
    options = ["--only", "functional.(silu|softsign)$", "--samples", 1, "--html", page]
    status, content = run_json("audit", "--table", "tests.cli.test_cli:deadly_table", *options)
    verdicts = {row["name"]: row["verdict"] for row in content["entries"]}
    assert status == 1
    assert verdicts == {"nn.functional.silu": "crashed", "nn.functional.softsign": "lowered"}
    assert "neural networks: 1 " in page.read_text()
    assert "http" not in page.read_text()


@pytest.mark.slow
def test_the_library_needs_only_torch_to_lower_and_to_check_a_table():
    code = f"""
        import subprocess, sys
        sys.modules.update(dict.fromkeys("click cloudpickle ml_dtypes psutil safetensors".split()))
        import torch, decomps.testing
        decomps.table(target="onnxruntime")
        assert str(decomps.check(torch.sin, torch.ones(2))).startswith("OK")
        subprocess.run([{sys.executable!r}, "-m", "decomps", "--help"], check=True)
    """
    assert "Exit status" in run_python(code).stdout


def test_lower_writes_a_program_with_a_loop(tmp_path):
    inputs = torch.randn(6, 6) + 6 * torch.eye(6), torch.randn(6, 2)
    source, output = tmp_path / "in.pt2", tmp_path / "out.pt2"
    torch.export.save(torch.export.export(Function(torch.linalg.solve), inputs), source)
    assert run("lower", source, "-o", output).exit_code == 0
    torch.testing.assert_close(
        torch.export.load(output).module()(*inputs), torch.linalg.solve(*inputs)
    )


@pytest.mark.slow
def test_audit_takes_a_dtype():
    options = ["--only", "^(logaddexp|floor)$", "--samples", 1, "--dtype", "complex64"]
    status, content = run_json("audit", *options)
    verdicts = {row["name"]: row["verdict"] for row in content["entries"]}
    assert (status, content["dtype"]) == (0, "complex64")
    assert verdicts == {"logaddexp": "lowered", "floor": "skipped"}
