"""Ship a training step for arm64 with IREE, and train it under qemu, beside eager.

python -m tools.runtimes.arm64

On Debian, this needs qemu-user and libstdc++6-arm64-cross. Pip fetches IREE's own runtime
for arm64.
"""

import importlib.metadata
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import load_file
from torch import nn

import decomps

STEPS = 5
_OPTIONS = {"triple": "aarch64-linux-gnu", "cpu": "cortex-a76"}


def _arm_runner(folder: Path) -> Path:
    release = f"iree-base-runtime=={importlib.metadata.version('iree-base-runtime')}"
    flags = "install --quiet --no-deps --only-binary :all: --platform manylinux_2_28_aarch64"
    subprocess.check_call([sys.executable, "-m", "pip", *flags.split(), "-t", folder, release])
    return folder / "iree/_runtime_libs/iree-run-module"


def _call(runner: Path, bundle: Path, arrays: dict[str, Any]) -> float:
    """`arrays` has the inputs by name, and gets the updates."""
    about = json.loads((bundle / "step.json").read_bytes())
    command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", str(runner), "--device=local-sync"]
    command += [f"--module={about['program']}", "--function=main"]
    for i, port in enumerate(about["inputs"]):
        np.save(bundle / f"in{i}.npy", arrays[port["name"]])
        command.append(f"--input=@in{i}.npy")
    command += [f"--output=@out{i}.npy" for i in range(len(about["outputs"]))]
    subprocess.run(command, cwd=bundle, check=True, stdout=subprocess.DEVNULL)
    for i, port in enumerate(about["outputs"]):
        arrays[port.get("of", port["role"])] = np.load(bundle / f"out{i}.npy")
    return float(arrays["loss"])


def main() -> None:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.GELU(), nn.Flatten(), nn.Linear(288, 4))
    optimizer, loss = torch.optim.SGD(model.parameters(), 0.05, 0.9), nn.CrossEntropyLoss()
    images, labels = torch.randn(16, 3, 8, 8), torch.randint(4, (16,))
    step = decomps.training_step(model, (images, labels), optimizer, loss=loss)
    with tempfile.TemporaryDirectory() as scratch:
        runner, bundle = _arm_runner(Path(scratch, "runtime")), Path(scratch, "bundle")
        step.save(bundle, "iree", options=_OPTIONS)
        arrays = load_file(bundle / "state.safetensors")
        ports = json.loads((bundle / "step.json").read_bytes())["inputs"][-2:]
        arrays |= {p["name"]: t.numpy() for p, t in zip(ports, (images, labels), strict=True)}
        for number in range(1, STEPS + 1):
            optimizer.zero_grad()
            (want := loss(model(images), labels)).backward()
            optimizer.step()
            got = _call(runner, bundle, arrays)
            print(f"step {number}: {got:.7f} on arm64, {want.item():.7f} in eager")
            np.testing.assert_allclose(got, want.item(), rtol=1e-4)


if __name__ == "__main__":
    main()
