"""`decomps.save` on the real runtimes."""

import copy
import platform

import pytest
import torch
import torch.nn.functional as F
from torch import nn, tensor
from torch.export import export

import decomps
from tests.bundle.models import (
    Memory,
    assert_close,
    classifier,
    contents,
    described,
    labelled,
    load,
    save,
)
from tests.cli.test_cli import run, run_json
from tests.helpers import ROOT, needs, run_python
from tests.runtimes.running import every_runtime, isolated

pytestmark = pytest.mark.slow


@every_runtime
def test_methods_share_a_cache_and_their_weights(runtime, tmp_path):
    model = Memory()
    save(model.methods(), tmp_path, runtime)
    calls = [
        ("read", [1, 2]),
        ("write", [5, 6, 7], [7, 0, 3]),
        ("write", [8], [2]),
        ("read", [3, 9]),
    ]

    def work(_):
        loaded, results = load(tmp_path), []
        for name, *inputs in calls:
            for bad in ([5], [8]), ([3000], [1]):
                with pytest.raises(ValueError, match="index out of range"):
                    loaded.write(*bad)
            results.append(getattr(loaded, name)(*inputs))
        return results

    for (name, *inputs), got in zip(calls, isolated(runtime, work), strict=True):
        want = getattr(model, name)(*map(tensor, inputs))
        want = want if isinstance(want, dict) else {"output": want}
        assert list(got) == list(want)
        for key in want:
            assert_close(got[key], want[key])
    files = contents(tmp_path)
    assert sum(map(len, files.values())) < 1.5 * model.table.weight.nbytes
    assert described(tmp_path, "read")["files"].keys() == files.keys()
    for place in (ROOT, torch.__path__[0], tmp_path.parent):
        assert [name for name, data in files.items() if str(place).encode() in data] == []


@every_runtime
def test_a_device_trains_predicts_and_hands_back_its_checkpoint(runtime, tmp_path):
    model, optimizer, methods = classifier()
    save(methods, folder := tmp_path / "bundle", runtime)
    batches, (x, _) = [labelled() for _ in range(3)], labelled()

    def work(_):
        for i, batch in enumerate(batches):
            loaded = load(folder, state=tmp_path / "trained" if i else None)
            loaded.state["optimizer.group0.momentum"] = 0.9 - i / 4
            loaded.step(*batch)
            loaded.save(tmp_path / "trained")
        return loaded.predict(input=x)["output"]

    predicted, (twin, own) = isolated(runtime, work), copy.deepcopy((model, optimizer))
    for i, (rows, labels) in enumerate(batches):
        own.param_groups[0]["momentum"] = 0.9 - i / 4
        own.zero_grad()
        F.cross_entropy(twin(rows), labels).backward()
        own.step()
    assert_close(predicted, twin.eval()(x))
    methods["step"].load(tmp_path / "trained")
    assert_close(predicted, model.eval()(x))
    assert optimizer.param_groups[0]["momentum"] == pytest.approx(0.4)
    frozen, weights = model[1].weight.nbytes, sum(f.stat().st_size for f in folder.iterdir())
    assert (tmp_path / "trained").stat().st_size < frozen / 4
    assert weights < 1.9 * frozen
    with pytest.raises(decomps.TrainingError, match="another model"):
        classifier(seed=1)[2]["step"].load(tmp_path / "trained")


class Unusual(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("phase", torch.tensor([1 + 2j, 3j]))
        self.register_buffer("seen", torch.tensor([False, True]))
        self.register_buffer("coarse", torch.tensor([1.0, 2.0], dtype=torch.bfloat16))

    def forward(self, turn, total):
        self.phase *= turn
        self.seen ^= total > 0
        self.coarse += 1
        total += self.coarse
        return self.phase, self.seen.float()


@every_runtime
def test_unusual_dtypes_and_an_input_that_is_written(runtime, tmp_path):
    model, inputs = Unusual(), (tensor([1j, 2 + 0j]), tensor([1.0, -3.0]))
    save(export(model, tuple(map(torch.clone, inputs))), tmp_path, runtime)

    def work(_):
        loaded, (turn, total) = load(tmp_path), (each.numpy().copy() for each in inputs)
        loaded.forward(turn, total)
        loaded.save(tmp_path / "checkpoint")
        return *load(tmp_path, state=tmp_path / "checkpoint").forward(turn, total).values(), total

    got = isolated(runtime, work)
    model(*inputs)
    for array, want in zip(got, (*model(*inputs), inputs[1]), strict=True):
        assert_close(array, want)


@every_runtime
def test_quantised_weights_stay_small(runtime, tmp_path):
    from examples.generate.ship import Int8

    layer = nn.Linear(512, 512).requires_grad_(False)
    nn.utils.parametrize.register_parametrization(layer, "weight", Int8())
    save({f"rows{n}": export(layer, (torch.randn(n, 512),)) for n in (1, 3)}, tmp_path, runtime)
    assert sum(map(len, contents(tmp_path).values())) < 1.5 * 512 * 512


@every_runtime
@needs("torchao")
def test_torchao_s_weights_stay_small(runtime, tmp_path):
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    model = nn.Sequential(nn.Linear(512, 512), nn.ReLU()).requires_grad_(False)
    quantize_(model, Int8WeightOnlyConfig())
    save({f"rows{n}": export(model, (torch.randn(n, 512),)) for n in (1, 3)}, tmp_path, runtime)
    assert sum(map(len, contents(tmp_path).values())) < 1.5 * 512 * 512
    x = torch.randn(3, 512)
    assert_close(*load(tmp_path).rows3(x.numpy()).values(), model(x))


@pytest.mark.parametrize("int8", [False, True])
@every_runtime
def test_a_language_model_generates_eager_s_tokens_without_torch(runtime, int8, tmp_path):
    import transformers

    from examples.generate.ship import methods_of, quantise

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "vocab_size": 200}
    config = transformers.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, **sizes)
    model = transformers.LlamaForCausalLM(config).eval().requires_grad_(False)
    if int8:
        quantise(model)
    want = model.generate(tensor([[5, 9, 7]]), max_new_tokens=8, eos_token_id=None)[0].tolist()
    save(methods_of(model, 16), tmp_path, runtime)
    barred = ["decomps", "onnx", *["torch"] * (runtime != "executorch")]
    barred += ["ml_dtypes"] * (runtime == "onnxruntime")
    code = f"""import sys
sys.modules.update(dict.fromkeys({barred}))
from loader import load
model, tokens = load("."), [5, 9, 7]
tokens.append(int(model.prefill([tokens], [0, 1, 2])["logits"].argmax()))
for at in range(3, 10):
    tokens.append(int(model.decode(tokens=[tokens[-1:]], positions=[at])["logits"].argmax()))
print(tokens)"""
    assert run_python(code, cwd=tmp_path).stdout.strip() == str(want)


@needs("onnxruntime")
def test_onnx_runtime_neither_copies_nor_repeats_a_cache(tmp_path):
    import onnx

    save(Memory().methods(), tmp_path)
    write, read = (onnx.load(tmp_path / f"{name}.onnx").graph for name in ("write", "read"))
    (writer,) = [node for node in write.node if "model.cache" in node.input]
    assert (writer.op_type, *writer.output) == ("ScatterElements", "new.model.cache")
    assert "Expand" not in {node.op_type for node in read.node}


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("at", tensor([0]))

    def forward(self, x):
        return x.index_select(0, self.at.add_(1))


@needs("onnxruntime")
def test_a_later_call_that_eager_refuses_too_is_no_finding(tmp_path):
    assert save(export(Counting(), (torch.randn(2),)), tmp_path).ok


@needs("onnxruntime")
def test_a_fault_of_a_later_call_keeps_the_folder_from_being_written(tmp_path):
    runtime = decomps.find_target("onnxruntime")
    forgetful = runtime.loader.read_text().replace(
        "_as_value(state[name])", "_as_value(state[name].copy())"
    )
    (tmp_path / "forgetful.py").write_text(forgetful)
    (broken := runtime.with_options({})).loader = tmp_path / "forgetful.py"
    with pytest.raises(decomps.VerificationError, match="new at") as caught:
        save(export(Counting(), (torch.randn(9),)), tmp_path / "out", broken)
    assert not caught.value.report.ok
    assert [each.name for each in tmp_path.iterdir()] == ["forgetful.py"]


@needs("onnxruntime")
def test_no_file_holds_a_value_of_the_example(tmp_path):
    model, x = nn.Linear(3, 1), torch.full((2, 3), 1234.567)
    save(decomps.training_step(model, (x, x[:, :1]), loss=F.mse_loss), tmp_path)
    assert not any(x[0, 0].numpy().tobytes() in data for data in contents(tmp_path).values())
    assert list(load(tmp_path).step(x, x[:, :1])) == ["loss", "gradient.weight", "gradient.bias"]


@needs("iree")
def test_a_file_for_another_cpu_is_verified_here_and_refused_by_the_loader(tmp_path):
    other = "x86_64" if platform.machine() in ("aarch64", "arm64") else "aarch64"
    with pytest.warns(decomps.TargetWarning, match="Only a build for the exporting machine"):
        save(Memory(10).methods(), tmp_path, "iree", options={"triple": f"{other}-linux-android"})
    about = described(tmp_path, "read")
    assert (about["needs"]["architecture"], about["options"]["triple"][:6]) == (other, other[:6])
    assert "Only a build" in about["notes"][0]
    with pytest.raises(ValueError, match=f"compiled for {other}"):
        load(tmp_path)


@needs("iree")
def test_a_feature_that_the_cpu_lacks_is_named():
    from decomps.runtimes.iree.loader import why_not_here

    assert why_not_here(decomps.find_target("iree").needs()) is None
    assert "sve, vsx" in why_not_here({"cpu_features": ["sve", "vsx"]})


def layer():
    return export(nn.Linear(4, 2), (torch.ones(1, 4),))


@needs("executorch")
@pytest.mark.parametrize(("delegates", "backends"), [("", []), ("vulkan", ["VulkanBackend"])])
def test_the_command_chooses_delegates(delegates, backends, tmp_path):
    options = "--target", "executorch", "--option", f"delegates={delegates}"
    status, report = run_json("ship", f"{__name__}:layer", "-o", tmp_path, *options)
    assert (status, len(report["notes"])) == (0, len(backends))
    assert described(tmp_path, "forward")["needs"] == {"backends": backends}
    program = (tmp_path / "forward.pte").read_bytes()
    assert [n for n in ("VulkanBackend", "XnnpackBackend") if n.encode() in program] == backends


@pytest.mark.parametrize(
    ("runtime", "option", "cause"),
    [
        pytest.param("iree", "tripel=a", "no option tripel", marks=needs("iree")),
        pytest.param("iree", "cpu=abacus", "abacus", marks=needs("iree")),
        pytest.param("iree", "cpu", "NAME=VALUE", marks=needs("iree")),
        pytest.param("executorch", "delegates=abacus", "one of xnnpack", marks=needs("executorch")),
    ],
)
def test_a_bad_option(runtime, option, cause, tmp_path):
    result = run(
        "ship", f"{__name__}:layer", "-o", tmp_path, "--target", runtime, "--option", option
    )
    assert (result.exit_code, cause in result.stderr, contents(tmp_path)) == (2, True, {})
