"""Judging a table by the samples of torch's own operator tests."""

import random
import re
from collections.abc import Mapping
from typing import Any

import torch

from decomps.checking.model import InputError, check
from decomps.core import opinfo
from decomps.verify.calls import Call

_WORST_FIRST = ["wrong", "untraceable", "leftover", "lowered"]
_UNINITIALISED = re.compile(r"empty")
_FAMILIES = {
    "linear algebra": r"^linalg|cholesky|svd|^lu|qr|solve|logdet|inverse|matrix_exp|pca",
    "Fourier transforms": r"^fft|stft|^signal",
    "special functions": r"^special|gamma|erf|^i0",
    "masked": r"^masked\.",
    "losses": r"loss|entropy|kl_div",
    "pooling and resampling": r"pool|interpolate|upsample|grid_sampl|pad",
    "neural networks": r"^nn\.|norm|softmax",
    "indexing": r"index|scatter|gather|take|put|select|getitem",
    "sorting and scans": r"sort|cum|median|mode|kth|topk|unique|hist|bucket|quantile",
}


def family(name: str) -> str:
    return next((f for f, pattern in _FAMILIES.items() if re.search(pattern, name)), "general")


def judge(
    name: str, table: Mapping[Any, Any], count: int, seed: int, dtype: torch.dtype | None = None
) -> tuple[str, list[str]]:
    """The worst verdict on `count` samples of an entry, and its details."""
    if (drawn := opinfo.samples(name, dtype)) is None:
        return "skipped", [f"no dense CPU kernel for {dtype or 'float32 or int64'}"]
    info, (samples, backward) = opinfo.ENTRIES[name], drawn
    chosen = random.Random(f"{seed} {name}").sample(samples, min(count, len(samples)))
    calls = (Call(info.op, (s.input, *s.args), s.kwargs) for s in chosen)
    verdicts = [v for call in calls if (v := _judge_call(name, call, table, backward))]
    if not verdicts:
        return "skipped", ["eager refuses the samples"]
    worst = min((verdict for verdict, _ in verdicts), key=_WORST_FIRST.index)
    return worst, sorted({line for v, details in verdicts if v == worst for line in details})


def _judge_call(
    name: str, call: Call, table: Mapping[Any, Any], backward: bool
) -> tuple[str, list[str]] | None:
    def sample(*tensors: torch.Tensor) -> Any:
        return call(*tensors)

    torch._dynamo.reset()
    torch._dynamo.allow_in_graph(sample)
    try:
        report = check(lambda *tensors: sample(*tensors), call.tensors, table, backward=backward)
    except InputError:
        return None
    differences = {} if _UNINITIALISED.search(name) else report.differences
    if report.faults or differences:
        return "wrong", [*report.faults.values()] or [f"{k}: {v}" for k, v in differences.items()]
    if report.error or report.graph_break:
        return "untraceable", [report.error or f"The graph breaks: {report.graph_break}"]
    left = [str(each.op) for each in report.leftovers if not each.is_kept]
    return ("leftover", left) if left else ("lowered", [])
