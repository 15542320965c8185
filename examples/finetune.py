"""Fine-tune DistilBERT where there is no torch, and load the result back.

pip install '.[onnxruntime]' transformers
python examples/finetune.py

It learns to tell the prose of Python's reference manual from the source of a standard module.
"""

import ast
import inspect
import random
import subprocess
import tarfile
import tempfile
import venv
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers

import decomps

MODEL = "distilbert/distilbert-base-uncased"
STEPS, ROWS, HELD_OUT = 25, 8, 200
Rows = dict[str, torch.Tensor]


def labelled_lines() -> Rows:
    count = (STEPS * ROWS + HELD_OUT) // 2
    prose = "\n".join(topics.values()).splitlines()
    nodes = ast.walk(ast.parse(inspect.getsource(tarfile)))
    code = [ast.unparse(node) for node in nodes if isinstance(node, ast.Assign | ast.Call)]
    pairs = []
    for label, text in enumerate([prose, code]):
        lines = sorted({line.strip() for line in text if len(line.strip()) > 30})
        pairs += [(line, label) for line in random.sample(lines, count)]
    texts, labels = zip(*random.sample(pairs, len(pairs)), strict=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer(list(texts), padding="max_length", truncation=True, max_length=24)
    columns = {name: tokens[name] for name in ("input_ids", "attention_mask")} | {"labels": labels}
    return {name: torch.tensor(values) for name, values in columns.items()}


@torch.no_grad()
def accuracy(model: torch.nn.Module, rows: Rows) -> float:
    return (model.eval()(**rows).logits.argmax(1) == rows["labels"]).float().mean().item()


def python_without_torch(folder: Path) -> str:
    builder = venv.EnvBuilder(with_pip=True)
    builder.create(folder)
    python = builder.ensure_directories(folder).env_exe
    packages = ["onnxruntime", "numpy", "safetensors"]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    return python


def main(folder: Path) -> None:
    random.seed(0)
    torch.manual_seed(0)
    rows = labelled_lines()
    held_out = {name: each[:HELD_OUT] for name, each in rows.items()}
    batches = {name: each[HELD_OUT:].unflatten(0, (STEPS, ROWS)) for name, each in rows.items()}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL)
    print(f"Accuracy before: {accuracy(model, held_out):.1%}")

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    first = {name: each[0] for name, each in batches.items()}
    step = decomps.training_step(model.train(), first, optimizer)
    step.save(folder / "step", "onnxruntime")
    np.savez(
        folder / "batches.npz", allow_pickle=False, **{k: t.numpy() for k, t in batches.items()}
    )

    script = Path(__file__).with_name("train_without_torch.py")
    files = [folder / name for name in ("step", "batches.npz", "trained.safetensors")]
    subprocess.run([python_without_torch(folder / "venv"), "-I", script, *files], check=True)

    step.load(folder / "trained.safetensors")
    print(f"Accuracy after, in torch: {accuracy(model, held_out):.1%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
