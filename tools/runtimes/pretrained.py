"""Pretrained models on each runtime: eager's outputs, and the latency beside stock export.

python -m tools.runtimes.pretrained [RUNTIME ...] [--only REGEX] [--convert-only]

The weights come from the Hugging Face Hub. Converted files stay in build/pretrained, and are used
again; delete them after a change. Run nothing else while this measures.
"""

import argparse
import functools
import logging
import re
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.export import ExportedProgram

import decomps
import metas
from decomps.core.files import replace_files, scratch_beside
from decomps.core.target import Runner
from decomps.lowering.targets import runtime_names
from decomps.runtimes import Method
from decomps.runtimes.discovery import find_runtime
from decomps.runtimes.folders import INDEX, load_bundle, write_bundle
from decomps.runtimes.isolation.client import RuntimeFailure, run_isolated
from decomps.runtimes.protocol import Runtime

FOLDER = Path("build/pretrained")
_SECONDS = 1800


def _tokens(count: int) -> Tensor:
    return torch.randint(1000, 9000, (1, count))


def _mask(count: int) -> Tensor:
    return (torch.arange(count) < count - 5).long()[None]


MODELS: dict[str, tuple[str, Any, Callable[[], dict[str, Any]]]] = {
    "ResNet-18": (
        "microsoft/resnet-18",
        transformers.AutoModelForImageClassification,
        lambda: {"pixel_values": torch.randn(1, 3, 224, 224)},
    ),
    "DistilBERT": (
        "distilbert/distilbert-base-uncased",
        transformers.AutoModel,
        lambda: {"input_ids": _tokens(64), "attention_mask": _mask(64)},
    ),
    "Whisper-tiny": (
        "openai/whisper-tiny",
        transformers.AutoModelForSpeechSeq2Seq,
        lambda: {"input_features": torch.randn(1, 80, 3000) / 2, "decoder_input_ids": _tokens(8)},
    ),
    "SmolLM2-135M": (
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        transformers.AutoModelForCausalLM,
        lambda: {"input_ids": _tokens(32), "attention_mask": _mask(32)},
    ),
}


class _FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def _capture(name: str) -> tuple[ExportedProgram, tuple[Tensor, ...], Tensor]:
    source, kind, make_inputs = MODELS[name]
    model = kind.from_pretrained(source, dtype=torch.float32).eval()
    model.config.use_cache = False
    torch.manual_seed(0)
    named = make_inputs()
    module, inputs = _FirstOutput(model, list(named)), tuple(named.values())
    with torch.no_grad():
        return torch.export.export(module, inputs), inputs, module(*inputs)


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _convert(name: str, runtime: Runtime, way: str, folder: Path) -> None:
    program = _capture(name)[0]
    if way == "stock":
        metas.uninstall()
        decomps.uninstall()
    else:
        program = decomps.lower(program, target=runtime)
    with scratch_beside(folder) as new:
        write_bundle(runtime, {"forward": Method.stateless(program)}, {}, new)
        replace_files(new, folder, (), INDEX)


def _load(folder: Path) -> Runner:
    model = load_bundle(folder)
    return lambda *inputs: list(map(torch.from_numpy, model.forward(*inputs).values()))


def _race(paths: dict[str, Path], inputs: Any, expected: Tensor) -> list[str]:
    """The ways take turns, so that a slow minute of the machine hits both."""
    runners = {way: _load(path) for way, path in paths.items()}
    errors = {way: (run(*inputs)[-1] - expected).abs().max() for way, run in runners.items()}
    times: dict[str, list[float]] = {way: [] for way in runners}
    while min(map(len, times.values())) < 5 or sum(map(sum, times.values())) < 4:
        for way, run in runners.items():
            times[way].append(_seconds(lambda: run(*inputs)))  # noqa: B023
    medians = {way: statistics.median(each) for way, each in times.items()}
    size = expected.abs().max()
    parts = [
        f"{way} {1e3 * medians[way]:.1f} ms, error {errors[way] / size:.0e}" for way in runners
    ]
    return parts + ([f"ratio {medians['ours'] / medians['stock']:.2f}"] if len(paths) == 2 else [])


def _lowering_time(program: ExportedProgram, runtime: Runtime) -> str:
    ways = (lambda: decomps.lower(program, target=runtime), program.run_decompositions)
    ours, stock = map(min, zip(*([_seconds(way) for way in ways] for _ in range(2)), strict=True))
    return f"lower {ours:.1f} s, {ours / stock:.2f} times run_decompositions"


def measure(name: str, captured: Any, runtime: Runtime, converts_only: bool) -> list[str]:
    program, inputs, expected = captured
    paths, parts = {}, []
    isolated: Any = functools.partial(run_isolated, timeout=_SECONDS, preload=runtime.preload)
    for way in ("stock", "ours"):
        path = FOLDER / f"{name}-{way}-{runtime.name}"
        try:
            if not path.exists():
                isolated(_convert, name, runtime, way, path)
            if not converts_only:
                isolated(lambda folder: _load(folder)(*inputs), path)
            paths[way] = path
        except RuntimeFailure as failure:
            parts.append(f"{way} fails: {str(failure)[:160]}")
    if paths and not converts_only:
        parts += isolated(_race, paths, inputs, expected)
        parts.append(_lowering_time(program, runtime))
    return parts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtimes", nargs="*", default=runtime_names())
    parser.add_argument("--only", default="")
    parser.add_argument("--convert-only", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in (each for each in MODELS if re.search(options.only, each)):
        captured = _capture(name)
        for runtime in map(find_runtime, options.runtimes):
            parts = measure(name, captured, runtime, options.convert_only)
            print(f"{name} on {runtime.name}: {'; '.join(parts) or 'converted'}", flush=True)


if __name__ == "__main__":
    main()
