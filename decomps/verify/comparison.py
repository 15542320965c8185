"""Whether two results agree; docs/checking.md explains the rule.

An element may be off by a few roundings of its own size. Beyond that, it may be off by a small
multiple of what eager itself is off by, which further runs of the reference measure.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.core.tensors import as_pairs, tensors_in
from decomps.verify.calls import is_inexact
from decomps.verify.layouts import form_difference
from decomps.verify.rounding import PROBES, Rounding

Results = Mapping[str, Any]

# In binades: how far above an element lie those whose errors count for it too, and the gap in
# magnitudes that sets masked values apart from the others.
_REACH, _GAP = 4, 8
_ONE = 1101  # the binade of 1
_MASKS = _ONE + 13  # that of 1e4, the smallest mask in use


class ValueDifference(str):
    """A difference in the values alone: shapes and dtypes agree."""


def coarsest(tensors: Iterable[Tensor]) -> torch.dtype:
    """The least precise floating-point type among `tensors`."""
    dtypes = {t.dtype.to_real() for t in tensors if is_inexact(t)}
    return max(dtypes, key=lambda d: torch.finfo(d).eps, default=torch.float64)


def _multiple(dtype: torch.dtype) -> int:
    """How many roundings, or times eager's error, pass.

    In 16 bits, many would leave no digit. In float64, no wider run shows eager's whole error.
    """
    return {8: 512, 4: 32}.get(dtype.itemsize, 4)


def as_real(value: Any) -> Tensor:
    """A dense real tensor on the CPU, in at least 32 bits if it is floating."""
    if not isinstance(value, Tensor):
        kinds = {float: torch.float64, complex: torch.complex128}
        value = torch.tensor(value, dtype=kinds.get(type(value)))
    if value._is_zerotensor():  # it has no memory to read
        value = torch.zeros(value.shape, dtype=value.dtype)
    tensor = getattr(value, "to_local", value.detach)().detach().to_dense().cpu()
    tensor = as_pairs(tensor)
    return tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor


def identical(got: Tensor, want: Tensor) -> Tensor:
    return (got == want) | (got.isnan() & want.isnan())


def _binades(values: Tensor) -> Tensor:
    """Each element's exponent, from 1 up; 0 for zeros and for what is not finite."""
    exponent = torch.frexp(values).exponent + (_ONE - 1)
    return exponent.masked_fill_((values == 0) | ~values.isfinite(), 0).long()


def _ordinary_binade(values: Tensor, eps: float = 0.0) -> int:
    """The lower quartile of the magnitudes, or the top of those that lie far below it.

    Those that lie so far below as to be mere rounding errors do not count, unless the others are
    as large as masks are.
    """
    sample = values.flatten()[:: max(values.numel() // 65521, 1) | 1]
    binades = _binades(sample if sample.any() else values.flatten())
    binades = binades[binades > 0].sort().values
    is_above_noise = (binades.diff() >= -math.log2(eps or 1e-300) - _GAP) & (binades[1:] < _MASKS)
    if eps < 1e-6 and is_above_noise.any():
        binades = binades[int(is_above_noise.nonzero()[-1]) + 1 :]
    lower = binades[: len(binades) // 4 + 1]
    below_gaps = lower[:-1][lower.diff() >= _GAP]
    return int((below_gaps if len(below_gaps) else lower)[-1]) if len(lower) else 0


class _Mismatches:
    """The elements of one result that differ by more than any allowance so far."""

    def __init__(self, got: Any, want: Any, precision: torch.dtype, context: Sequence[Any]) -> None:
        own = want.dtype.to_real() if isinstance(want, Tensor) else precision
        self.shape = as_real(want).shape
        self.got, self.want = as_real(got).flatten(), as_real(want).flatten()
        self.multiple = _multiple(precision)
        self.wrong = ~identical(self.got, self.want)
        self.relative = self.floor = 0.0
        if self.want.is_floating_point() and self.wrong.any():
            limits = torch.finfo(own)
            self.ordinary = _ordinary_binade(self.want, limits.eps)
            # Where eager gives nothing but zeros, the tensors around them set the scale.
            others = (_ordinary_binade(as_real(t)) for t in tensors_in(context) if is_inexact(t))
            binade = self.ordinary or max(others, default=0)
            self.scale, self.half_digits = math.ldexp(1, binade - _ONE), limits.eps**0.5
            self.relative = _multiple(own) * limits.eps / (1 if own.itemsize > 2 else 2)
            self.floor = self.relative * (self.scale + limits.tiny)
            self.floor += min(limits.tiny, 1e-30)  # kernels may flush what is subnormal
            self._allow(self.want, 0.0)

    def _allow(self, centre: Tensor, more: Tensor | float) -> None:
        allowed = centre.abs().mul_(self.relative).add_(self.floor).add_(more)
        self.wrong &= ~(((self.got - centre).abs_() <= allowed) & centre.isfinite())

    def consider(self, probe: Any, may_jump: bool) -> None:
        """Allow the errors that `probe` has: it is eager's result with other roundings."""
        if (probe := as_real(probe).flatten()).shape != self.want.shape:
            return
        if not may_jump:
            self.wrong &= ~identical(self.got, probe)
        if self.want.is_floating_point():
            binades, error = _binades(self.want), (probe - self.want).abs_().nan_to_num_(0, 0, 0)
            if may_jump:  # a change in the leading half of the digits is no rounding error
                error[error > self.half_digits * self.want.abs().clamp(min=self.scale)] = 0
            worst = (
                error.new_zeros(2 * _ONE).scatter_reduce_(0, binades, error, "amax").cummax(0)[0]
            )
            allowed = self.multiple * worst[binades.clamp_(min=self.ordinary).add_(_REACH)]
            self._allow(self.want, allowed)
            if not (may_jump or self.want.isfinite().all()):  # eager may overflow alone
                self._allow(probe, allowed)

    def describe(self) -> ValueDifference:
        error = (self.got.double() - self.want.double()).abs().nan_to_num(math.inf)
        at = torch.where(self.wrong, error, -1).argmax()
        index = tuple(int(i) for i in torch.unravel_index(at, self.shape or (1,)))
        return ValueDifference(
            f"{int(self.wrong.sum())} of {self.wrong.numel()} values differ; at {index}: "
            f"{self.got[at].item()!r}, where eager gives {self.want[at].item()!r}"
        )


def differences(
    candidates: Sequence[Results],
    want: Results,
    rerun: Callable[[Rounding], Results],
    precision: torch.dtype,
    inputs: Sequence[Tensor] = (),
    runs_every_probe: bool = False,
) -> list[dict[str, str]]:
    """For each candidate: which of the results in `want` it gets wrong, and how.

    `rerun` computes `want` again with other roundings, for as long as any value differs.
    `precision` is the coarsest dtype of the computation.
    """
    found: list[dict[str, Any]] = [{} for _ in candidates]
    context = [*inputs, *want.values()]
    for problems, got in zip(found, candidates, strict=True):
        for name, value in want.items():
            if value is None:
                continue
            if problem := form_difference(got.get(name), value):
                problems[name] = problem
            elif (suspects := _Mismatches(got[name], value, precision, context)).wrong.any():
                problems[name] = suspects
    for rounding in PROBES:
        undecided = [(p, name) for p in found for name in p if isinstance(p[name], _Mismatches)]
        if not (undecided or runs_every_probe):
            break
        try:
            probe = rerun(rounding)
        except Exception:  # the last bit of an input can matter, as in a singular matrix
            continue
        for problems, name in undecided:
            if probe.get(name) is not None:
                problems[name].consider(probe[name], rounding.may_jump)
                if not problems[name].wrong.any():
                    del problems[name]
    return [
        {name: p.describe() if isinstance(p, _Mismatches) else p for name, p in problems.items()}
        for problems in found
    ]
