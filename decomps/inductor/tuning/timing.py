"""The time and the memory of a training step."""

import itertools
import os
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

Loss = Callable[..., Tensor]

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # else the profiler announces each start and stop


def train(loss: Loss, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The loss and its gradients."""
    value = loss(*inputs)
    results = [value, *torch.autograd.grad(value, [t for t in inputs if t.requires_grad])]
    if value.is_cuda:
        torch.cuda.synchronize()
    return results


def assert_agree(got: Sequence[Tensor], want: Sequence[Tensor], share: float = 1e-3) -> None:
    for ours, theirs in zip(got, want, strict=True):
        largest = float(theirs.detach().nan_to_num(0, 0, 0).abs().max()) if theirs.numel() else 0
        torch.testing.assert_close(ours, theirs, rtol=share, atol=share * largest, equal_nan=True)


def milliseconds(
    losses: Mapping[str, Loss], inputs: Sequence[Tensor], seconds: float = 1.0
) -> dict[str, float]:
    """The median step of each. They take turns, so that a busy moment slows them all alike."""
    times: dict[str, list[float]] = {name: [] for name in losses}
    end = time.perf_counter() + seconds
    for turn in itertools.count():
        if turn >= 9 and time.perf_counter() > end:
            break
        for name, loss in losses.items():
            start = time.perf_counter()
            train(loss, inputs)
            times[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(samples[2:]) for name, samples in times.items()}


def peak_megabytes(loss: Loss, inputs: Sequence[Tensor]) -> float:
    """The most that torch's allocator holds during a step, gradients included, inputs not."""
    if inputs[0].is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        train(loss, inputs)
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        train(loss, inputs)
    events = (e for e in profile.kineto_results.events() if e.name() == "[memory]")
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return max(itertools.accumulate(changes, initial=0)) / 1e6
