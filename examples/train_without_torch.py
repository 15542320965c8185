"""Train a saved step on ONNX Runtime. This needs onnxruntime, numpy and safetensors alone.

python train_without_torch.py FOLDER BATCHES.npz TRAINED.safetensors

Each array of the batches has the name of an input, and the steps along its first dimension.
"""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from safetensors.numpy import load_file, save_file


def train(folder: Path, batches: Path, result: Path) -> None:
    about = json.loads((folder / "step.json").read_bytes())
    options = onnxruntime.SessionOptions()
    options.enable_mem_pattern = False  # for a training step, the plan takes more memory
    session = onnxruntime.InferenceSession(folder / about["program"], options)
    state = load_file(folder / about["state"])

    # Each update goes straight into the array that it replaces.
    binding = session.io_binding()
    buffers = {name: onnxruntime.OrtValue.ortvalue_from_numpy(a) for name, a in state.items()}
    for name, buffer in buffers.items():
        binding.bind_ortvalue_input(name, buffer)
    binding.bind_output("loss")
    for port in about["outputs"]:
        if port["role"] == "update":
            binding.bind_ortvalue_output(port["name"], buffers[port["of"]])

    arrays = dict(np.load(batches))
    count = min(map(len, arrays.values()))
    rates = {name: float(array) for name, array in state.items() if name.endswith(".lr")}
    for step in range(count):
        for name, rate in rates.items():
            state[name][...] = rate * (1 - step / count)
        for name, array in arrays.items():
            binding.bind_cpu_input(name, array[step])
        session.run_with_iobinding(binding)
        print(f"step {step + 1}: loss {float(binding.get_outputs()[0].numpy()):.6f}", flush=True)
    save_file(state, result, metadata={"version": str(about["version"])})


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    train(*map(Path, sys.argv[1:]))
