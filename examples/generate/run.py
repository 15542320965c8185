"""Generate text with what ship.py wrote. This needs the runtime, numpy, safetensors and tokenizers.

python run.py FOLDER PROMPT [COUNT]
"""

import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer


def generate(folder: Path, prompt: str, count: int) -> str:
    model = runpy.run_path(str(folder / "loader.py"))["load"](folder)
    tokenizer: Any = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from 1.0 on
    tokens = tokenizer.encode(prompt).ids
    logits = model.prefill([tokens], np.arange(len(tokens)))["logits"]
    for _ in range(count - 1):
        tokens.append(int(logits.argmax()))
        logits = model.decode([tokens[-1:]], [len(tokens) - 1])["logits"]
    return tokenizer.decode([*tokens, int(logits.argmax())])


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    print(generate(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]) if sys.argv[3:] else 64))
