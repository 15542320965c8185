"""Replacing a folder loses nothing."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import decomps
from decomps.core import files
from tests.bundle.models import Memory, assert_close, contents, load, save
from tests.helpers import ROOT, needs

OLD = {"a": b"old", "index": b"old", "stale": b"old", "mine": b"kept", "sub/mine": b"kept"}
NEW = {"a": b"new", "b": b"new", "index": b"new", "mine": b"kept", "sub/mine": b"kept"}
KILLED = """
import os, runpy, sys
from pathlib import Path
files, folder, left = runpy.run_path(sys.argv[1]), Path(sys.argv[2]), [int(sys.argv[3])]
def count(event, _):
    left[0] -= event in ("os.rename", "os.link", "os.remove", "ctypes.dlsym")
    if not left[0]:
        left[0] = -1
        os.kill(os.getpid(), 9)
with files["scratch_beside"](folder) as new:
    for name in ("a", "b", "index"):
        (new / name).write_text("new")
    sys.addaudithook(count)
    files["replace_files"](new, folder, ["stale"], "index")
    os._exit(0)
"""


def old_folder(folder):
    (folder / "sub").mkdir(parents=True)
    for name, data in OLD.items():
        (folder / name).write_bytes(data)
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux swaps two folders in one step")
def test_a_kill_at_any_moment_leaves_the_old_folder_or_the_new(tmp_path):
    seen = []
    for moment in range(1, 99):
        inode = (folder := old_folder(tmp_path / str(moment))).stat().st_ino
        command = [sys.executable, "-IS", "-c", KILLED, files.__file__, folder, str(moment)]
        status = subprocess.run(command).returncode
        seen.append([OLD, NEW].index(contents(folder)))
        if status != -signal.SIGKILL:
            break
    assert (status, folder.stat().st_ino) == (0, inode)
    assert seen == sorted(seen) and seen.count(0) > 1 and seen.count(1) > 1


@pytest.mark.parametrize("failing", [*range(1, 7), None])
def test_without_an_exchange_a_failure_is_undone(failing, tmp_path, monkeypatch):
    folder, moves, replace = old_folder(tmp_path / "folder"), [], Path.replace

    def move(source, target):
        moves.append(source)
        if len(moves) == failing:
            raise PermissionError
        return replace(source, target)

    monkeypatch.setattr(files, "_MOST_ENTRIES", 0)
    monkeypatch.setattr(Path, "replace", move)
    with files.scratch_beside(folder) as new:
        for name in ("a", "b", "index"):
            (new / name).write_text("new")
        try:
            files.replace_files(new, folder, ["stale"], "index")
        except PermissionError:
            assert failing
    assert (contents(folder), os.listdir(tmp_path)) == (OLD if failing else NEW, ["folder"])


@pytest.mark.slow
@needs("onnxruntime")
def test_saving_again(tmp_path):
    methods = Memory().methods()
    save(methods, tmp_path, calls=0)
    (tmp_path / "other.json").write_text("mine")
    with pytest.raises(FileExistsError, match=r"other\.json belongs to no bundle"):
        save({"other": methods["write"]}, tmp_path, calls=0)
    save({"write": methods["write"]}, tmp_path, calls=0)
    assert {"read.onnx", "read.json", "other.json"} & contents(tmp_path).keys() == {"other.json"}
    (model := load(tmp_path)).write([1], [1])
    model.save(tmp_path / "state.safetensors")
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match="may have been trained"):
        save(methods, tmp_path, calls=0)
    assert contents(tmp_path) == before
    save(methods, tmp_path, calls=0, overwrite=True)
    assert load(tmp_path).state["model.count"] == 1


@pytest.mark.slow
@needs("onnxruntime")
def test_a_step_s_folder_from_before_the_loader_trains_and_its_state_loads(tmp_path):
    """`step_v1` was saved from this model, with a frozen weight and without the other settings."""
    import numpy as np

    folder, (x, y) = Path(__file__).with_name("step_v1"), (torch.randn(1, 5, n) for n in (3, 1))
    np.savez(tmp_path / "batches.npz", input=x.numpy(), target=y.numpy())
    script = ROOT / "examples/train_without_torch.py"
    subprocess.run([sys.executable, script, folder, "batches.npz", "new"], cwd=tmp_path, check=True)
    model = torch.nn.Linear(3, 1)
    model.bias.requires_grad_(False)
    optimizer = torch.optim.SGD([model.weight], lr=0.1, momentum=0.9)
    step = decomps.training_step(model, (x[0], y[0]), optimizer, loss=torch.nn.MSELoss())
    step.load(folder / "state.safetensors")
    torch.nn.functional.mse_loss(model(x[0]), y[0]).backward()
    optimizer.step()
    want = model.weight.clone()
    step.load(load_file(tmp_path / "new"))
    assert_close(model.weight.detach().numpy(), want)
