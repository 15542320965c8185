"""Whether training steps agree with eager's; docs/training.md explains the rule."""

import collections
import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from decomps.training.update import State
from decomps.verify.comparison import as_real, identical

_RARE_ERROR = 0.05
"""How far off one step may be, as a rounding can flip a ReLU or a maximum."""
_MARGIN = 4


def _norm(tensor: Tensor) -> float:
    return float(tensor.nan_to_num(0, 0, 0).norm(dtype=torch.float64))


class StepComparison:
    def __init__(self, precision: torch.dtype) -> None:
        eps = torch.finfo(precision).eps
        self._share, self._noise = math.sqrt(eps), eps * (32 if precision.itemsize > 2 else 1)
        self._excesses: dict[str, list[str]] = collections.defaultdict(list)
        self.differences: dict[str, str] = {}

    def _perturbed(self, state: State) -> State:
        source = torch.Generator().manual_seed(0)

        def perturbed(tensor: Tensor) -> Tensor:
            errors = torch.randn(tensor.shape, generator=source).to(tensor.device)
            return tensor + tensor * errors.to(tensor.dtype) * self._noise

        return {
            k: perturbed(t) if t.is_floating_point() and t.ndim else t for k, t in state.items()
        }

    def add(
        self, number: int, state: State, got: State, eager: Callable[[State, float], State]
    ) -> None:
        """`got` is what step `number` made of `state`. `eager` takes a state and a noise."""
        want = eager(state, 0)

        @functools.cache
        def probe() -> State:
            start = self._perturbed(state)
            return {k: _change(k, t, start) for k, t in eager(start, self._noise).items()}

        for name, value in want.items():
            actual, expected = as_real(got[name]), as_real(value)
            if actual.shape != expected.shape:
                problem = f"has the shape {list(actual.shape)}, not {list(expected.shape)}"
                self.differences.setdefault(name, f"step {number}: it {problem}")
            elif not (
                identical(actual, expected) | (actual.isfinite() & expected.isfinite())
            ).all():
                self.differences.setdefault(name, f"step {number}: its NaNs or infinities differ")
            elif error := _norm(_as_float(actual) - _as_float(expected)):
                change = _change(name, value, state)
                size, is_exact = _norm(change), not expected.is_floating_point()
                last_bits = 0 if is_exact else _MARGIN * torch.finfo(value.dtype).eps
                excess = error - last_bits * _norm(_as_float(expected))
                if excess > (share := 0 if is_exact else self._share) * size:
                    excess -= _MARGIN * _norm(probe()[name] - change)
                if excess > share * size:
                    what = "change" if name.startswith("new ") else "value"
                    text = f"step {number}: off by {error:.3g}, and eager's {what} is {size:.3g}"
                    self._excesses[name].append(text)
                    if len(self._excesses[name]) > 1 or excess > (share + _RARE_ERROR) * size:
                        self.differences.setdefault(name, self._excesses[name][0])


def _as_float(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_floating_point() else tensor.double()


def _change(name: str, value: Tensor, state: State) -> Tensor:
    old = state[name.removeprefix("new ")] if name.startswith("new ") else 0
    return _as_float(as_real(value)) - _as_float(as_real(old))
