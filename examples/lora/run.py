"""Fine-tune what ship.py wrote. This needs the runtime, numpy, safetensors and tokenizers.

python run.py FOLDER TEXT.txt CHECKPOINT.safetensors [--steps N]

Stop it at any time. Run again, it goes on from the checkpoint, which holds only the adapters and
the optimizer's state.
"""

import argparse
import json
import runpy
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

RATE, WARM_UP, HELD_OUT, SAVE_EVERY = 1e-3, 5, 4, 10


def batches_of(text: Path, folder: Path) -> Any:
    length = json.loads((folder / "step.json").read_bytes())["inputs"][-1]["shape"][1]
    tokenizer: Any = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from 1.0 on
    tokens = tokenizer.encode(text.read_text("utf-8-sig")).ids
    if (count := len(tokens) // length) <= HELD_OUT:
        raise SystemExit(f"{text} has {len(tokens)} tokens, but needs {(HELD_OUT + 1) * length}")
    return np.random.default_rng(0).permutation(
        np.reshape(tokens[: count * length], (count, 1, length))
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("folder", "text", "checkpoint"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=100, help="With those of earlier runs.")
    options = parser.parse_args()

    held_out, batches = np.split(batches_of(options.text, options.folder), [HELD_OUT])
    load = runpy.run_path(str(options.folder / "loader.py"))["load"]
    model = load(options.folder, state=options.checkpoint if options.checkpoint.exists() else None)

    def evaluate() -> None:
        loss = np.mean([model.evaluate(batch)["loss"] for batch in held_out])
        print(
            f"after {int(model.state['optimizer.step'])} steps: held-out loss {loss:.4f}",
            flush=True,
        )

    evaluate()
    for done in range(int(model.state["optimizer.step"]), options.steps):
        model.state["optimizer.group0.lr"] = RATE * min((done + 1) / WARM_UP, 1)
        model.step(batches[done % len(batches)])
        if (done + 1) % SAVE_EVERY == 0 or done + 1 == options.steps:
            model.save(options.checkpoint)
            evaluate()


if __name__ == "__main__":
    main()
