"""Greedy generation on a runtime, beside eager's `generate` with its cache.

python -m tools.runtimes.generation [RUNTIME ...] [--model NAME] [--int8] [--context N ...]

Each side runs in a fresh process, in turn, so the peak memory is that of the process.
"""

import argparse
import json
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

NEW_TOKENS, REPEATS = 64, 3
_TEXT = (
    "The lighthouse stood at the end of a long causeway, which the sea covered twice a day. Its "
    "keeper wrote down the wind, the ships that passed, and the oil that the lamp had burnt. "
)
Generator = Callable[[list[int], Callable[[], None]], list[int]]
"""From a prompt to the new tokens. It calls its second argument after each."""


def _model(name: str, int8: bool) -> Any:
    from examples.generate.ship import load_model

    return load_model(name, int8)


def _in_eager(name: str, int8: bool) -> Generator:
    import torch

    model = _model(name, int8)
    for layer in filter(torch.nn.utils.parametrize.is_parametrized, list(model.modules())):
        weight = layer.weight.detach()  # eager is fastest if it widens the weights once
        layer.__class__ = type(layer).__base__
        del layer.parametrizations
        layer.weight = torch.nn.Parameter(weight, requires_grad=False)

    def generate(prompt: list[int], tick: Callable[[], None]) -> list[int]:
        def goes_on(tokens: Any, _scores: Any, **_: Any) -> Any:
            tick()
            return torch.zeros(len(tokens), dtype=torch.bool)

        options = {"max_new_tokens": NEW_TOKENS, "do_sample": False, "eos_token_id": None}
        tokens = model.generate(torch.tensor([prompt]), stopping_criteria=[goes_on], **options)
        return tokens[0, len(prompt) :].tolist()

    return generate


def _on_runtime(folder: Path) -> Generator:
    model = runpy.run_path(str(folder / "loader.py"))["load"](folder)

    def generate(prompt: list[int], tick: Callable[[], None]) -> list[int]:
        new: list[int] = []
        for position in range(len(prompt) - 1, len(prompt) - 1 + NEW_TOKENS):
            if new:
                logits = model.decode([new[-1:]], [position])["logits"]
            else:
                logits = model.prefill([prompt], np.arange(len(prompt)))["logits"]
            new.append(int(logits.argmax()))
            tick()
        return new

    return generate


def _measure(generate: Generator, prompt: list[int]) -> dict[str, Any]:
    runs = []
    for _ in range(REPEATS):
        times = [time.perf_counter()]
        tokens = generate(prompt, lambda: times.append(time.perf_counter()))  # noqa: B023
        runs.append((times[1] - times[0], (NEW_TOKENS - 1) / (times[-1] - times[1])))
    first, rate = map(statistics.median, zip(*runs, strict=True))
    status = Path("/proc/self/status").read_text()  # getrusage would count the parent's peak too
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    return {"tokens": tokens, "first": first, "rate": rate, "peak": peak}


def _in_a_process(job: dict[str, Any]) -> dict[str, Any]:
    command = [sys.executable, "-m", "tools.runtimes.generation", "--job", json.dumps(job)]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL).splitlines()[-1])


def _compare(options: argparse.Namespace, context: int) -> bool:
    import transformers

    import decomps
    from examples.generate.ship import methods_of

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(options.model)
    job = {"prompt": tokenizer(_TEXT * (context // 30 + 1)).input_ids[:context]}
    methods = methods_of(_model(options.model, options.int8), context + NEW_TOKENS)
    agree = True
    for runtime in options.runtimes:
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            decomps.save(methods, folder, runtime)
            seconds, size = (
                time.perf_counter() - start,
                sum(f.stat().st_size for f in Path(folder).iterdir()),
            )
            eager = _in_a_process(job | {"model": options.model, "int8": options.int8})
            ours = _in_a_process(job | {"folder": folder})
        same = sum(a == b for a, b in zip(ours["tokens"], eager["tokens"], strict=True))
        agree &= same == NEW_TOKENS
        print(
            f"{runtime}, context {context}: {same} of {NEW_TOKENS} tokens are eager's;"
            f" {ours['rate']:.1f} tokens/s "
            f"(eager {eager['rate']:.1f}, {ours['rate'] / eager['rate']:.2f}x);"
            f" first token {ours['first']:.2f} s ({eager['first']:.2f});"
            f" peak {ours['peak']:.0f} MB ({eager['peak']:.0f});"
            f" folder {size / 2**20:.0f} MB, saved in {seconds:.0f} s",
            flush=True,
        )
    return agree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtimes", nargs="*", default=["onnxruntime", "executorch", "iree"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--int8", action="store_true", help="Both sides get 8-bit weights.")
    parser.add_argument(
        "--context", type=int, nargs="+", default=[128], help="The prompt's tokens."
    )
    parser.add_argument("--job", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if (job := options.job) is None:
        return int(not all([_compare(options, context) for context in options.context]))  # noqa: C419
    side = (
        _on_runtime(Path(job["folder"]))
        if "folder" in job
        else _in_eager(job["model"], job["int8"])
    )
    print(json.dumps(_measure(side, job["prompt"])))
    return 0


if __name__ == "__main__":
    sys.exit(main())
