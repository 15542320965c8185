import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import decomps
from tests.helpers import ROOT, needs, run_python
from tests.training.twins import Regression, assert_alike, eager_step, pairs


def fresh():
    torch.manual_seed(0)
    model = Regression()
    return model, torch.optim.AdamW(model.parameters(), lr=0.1)


@pytest.mark.slow
@needs("onnxruntime")
def test_it_trains_without_torch_as_eager_does_with_that_schedule(tmp_path):
    model, optimizer = fresh()
    step = decomps.training_step(model, pairs()[0], optimizer)
    step.save(tmp_path / "step", "onnxruntime")
    x, y = map(torch.stack, zip(*pairs(4), strict=True))
    np.savez(tmp_path / "batches.npz", x=x.numpy(), y=y.numpy())
    run_python(
        f"""import runpy, sys
sys.modules["torch"], sys.argv[1:] = None, ["step", "batches.npz", "trained.safetensors"]
runpy.run_path({str(ROOT / "examples/train_without_torch.py")!r}, run_name="__main__")""",
        cwd=tmp_path,
    )
    step.load(load_file(tmp_path / "trained.safetensors"))

    twin, twin_optimizer = fresh()
    schedule = torch.optim.lr_scheduler.LambdaLR(twin_optimizer, lambda step: 1 - step / 4)
    for batch in pairs(4):
        eager_step(twin, twin_optimizer, batch)
        schedule.step()
    assert_alike(model, optimizer, twin, twin_optimizer)
