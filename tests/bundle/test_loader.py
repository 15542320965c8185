"""What the loader makes of bad input."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from torch.export import Dim

from tests.bundle.models import Memory, contents, described, load, save
from tests.helpers import exported, needs

pytestmark = [pytest.mark.slow, needs("onnxruntime")]


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    save(Memory().methods(), folder := tmp_path_factory.mktemp("memory"), calls=0)
    return folder


@pytest.fixture
def folder(shipped, tmp_path):
    return shutil.copytree(shipped, tmp_path / "bundle")


def snapshot(model):
    return {name: array.tolist() for name, array in model.state.items()}


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ((np.int32([1]), [0]), "inputs_0 must be int64, got int32"),
        (([1.5], [0]), "must be int64, got float64"),
        (([[1]], [0]), "must have the shape"),
        (([1] * 7, range(7)), "at most 6, got 7"),
        (([1, 2], [0]), "size 0 of inputs_1 must be 2"),
        (([1], [8]), r"index_copy.*: index out of range \(models\.py:\d+\)$"),
        (([-1], [0]), "embedding: index out of range"),
    ],
)
def test_a_bad_input_leaves_the_state_as_it_was(shipped, inputs, cause):
    before = snapshot(model := load(shipped))
    with pytest.raises(ValueError, match=cause):
        model.write(*inputs)
    assert snapshot(model) == before


def test_missing_and_unknown_inputs(shipped):
    for args, kwargs in [((), {}), (([1, 2], 3), {}), ((), {"other": [1, 2]})]:
        with pytest.raises(TypeError, match=r"read\(inputs_0\)"):
            load(shipped).read(*args, **kwargs)


def test_derived_sizes_must_fit(tmp_path):
    n = Dim("n", max=9)
    sizes = {0: 2 * n + 1}, {0: n}
    save(exported(lambda x, y: x[1::2] + y, torch.ones(7), torch.ones(3), dynamic=sizes), tmp_path)
    assert load(tmp_path).forward([1] * 5, [2] * 2)["output"].tolist() == [3, 3]
    with pytest.raises(ValueError, match="must be 2, to fit"):
        load(tmp_path).forward([1] * 5, [2])


def test_outputs_are_the_caller_s_own_and_reset_goes_back(shipped):
    start, first = snapshot(model := load(shipped)), model.read([1, 2])
    model.write([1], [0])
    assert (first["count"], model.read([1, 2])["count"]) == (1, 2)
    model.reset()
    assert snapshot(model) == start


def test_writing_to_the_state(shipped):
    (model := load(shipped)).state["model.count"] = 7
    with pytest.raises(KeyError, match="no entry count"):
        model.state["count"] = 1
    with pytest.raises(ValueError, match="must have the shape"):
        model.state.update({"model.count": 1, "model.cache": 0})
    assert model.read([1, 2])["count"] == 7


@pytest.mark.parametrize("name", ["read.onnx", "weights.data", "state.safetensors", "read.json"])
def test_a_truncated_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(ValueError, match=f"{name} is truncated"):
        load(folder)


def test_a_newer_format(folder):
    save_file(load_file(folder / "state.safetensors"), folder / "new", {"version": "2"})
    with pytest.raises(ValueError, match="new has format version 2"):
        load(folder, state=folder / "new")
    (folder / "read.json").write_text(json.dumps(described(folder, "read") | {"version": 2}))
    with pytest.raises(ValueError, match=r"read\.json has format version 2"):
        load(folder)


def test_a_checkpoint_of_another_model(shipped, tmp_path):
    save(Memory().methods(), tmp_path, calls=0)  # the same shapes, but other weights
    state = load_file(shipped / "state.safetensors")
    others = {"fewer": {"model.count": state["model.count"]}, "more": state | {"x": np.ones(1)}}
    for name, arrays in (others | {"shape": state | {"model.count": np.int64([1])}}).items():
        save_file(arrays, tmp_path / name)
    for name in ("state.safetensors", "fewer", "more", "shape"):
        with pytest.raises(ValueError, match="checkpoint of another model"):
            load(shipped, state=tmp_path / name)


def test_a_failed_checkpoint_keeps_the_old_one(folder, monkeypatch):
    (model := load(folder)).save(folder / "checkpoint")
    before = contents(folder)

    def half(_arrays, path, _about):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("safetensors.numpy.save_file", half)
    with pytest.raises(OSError, match="No space"):
        model.save(folder / "checkpoint")
    assert contents(folder) == before
