"""When two random functions agree: two-sample Kolmogorov-Smirnov tests on their draws."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from decomps.core.tensors import tensors_in
from decomps.verify.comparison import as_real, coarsest

_WANTED_VALUES = 100_000
# The statistic exceeds this times sqrt(2 / n) by chance once in a billion tests.
_CRITICAL = 3.27


def distance(a: Tensor, b: Tensor, slack: float = 0.0) -> float:
    """The largest gap between two empirical distributions, whose values may be `slack` apart."""
    a, b = (t.flatten().double().nan_to_num().sort().values for t in (a, b))

    def lead(first: Tensor, second: Tensor) -> float:
        below = torch.searchsorted(first, first, right=True) / len(first)
        return float(
            (below - torch.searchsorted(second, first + slack, right=True) / len(second)).max()
        )

    return max(lead(a, b), lead(b, a))


def _views(draws: Tensor, base: Tensor) -> Iterator[tuple[str, Tensor]]:
    """`draws` has a leading dimension of repeats; `base` is another such sample of the kernel."""
    yield "values", draws
    yield "values, element by element,", draws - base
    for dim, size in enumerate(draws.shape):
        if size > 1:
            pairs = draws.narrow(dim, 0, size // 2 * 2).unflatten(dim, (-1, 2))
            where = f"along dimension {dim - 1}" if dim else "between calls"
            yield f"differences {where}", pairs.diff(dim=dim + 1)


def distribution_difference(
    got: Callable[[], Any], want: Callable[[], Any], most_calls: int
) -> str | None:
    """How the results of calling `got` differ from those of `want`. The random state is kept."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        first = tensors_in(want())
        size = max([t.numel() for t in first], default=0)
        calls = min(max(math.ceil(_WANTED_VALUES / max(size, 1)), 2), most_calls)
        samples = [[tensors_in(draw()) for _ in range(calls)] for draw in (got, want, want, want)]
    for i in (i for i, t in enumerate(first) if t.numel()):
        got_samples, want_samples, again, base = (
            torch.stack([as_real(draw[i]).double() for draw in sample]) for sample in samples
        )
        typical = want_samples.abs()[want_samples != 0].nanmedian().nan_to_num(0, 0, 0)
        slack = 4 * torch.finfo(coarsest([first[i]])).eps * float(typical)
        for (name, a), (_, b), (_, c) in zip(
            *(_views(t, base) for t in (got_samples, want_samples, again)), strict=True
        ):
            # Where elements depend on each other, two samples of the kernel show the spread.
            allowed = max(_CRITICAL * math.sqrt(2 / a.numel()), 3 * distance(b, c, slack))
            if (gap := distance(a, b, slack)) > allowed:
                return f"output {i}: the distribution of its {name} is {gap:.1%} off the kernel's"
    return None
