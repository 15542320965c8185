"""Running an optimizer whose settings and step count are tensors, not numbers."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

_COMPARISONS = ("eq", "ne", "gt", "ge", "lt", "le")


class TensorsForNumbers(TorchFunctionMode):
    """`dtype` is the one in which to compute what eager computes in Python."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self._logarithms, self._settings = WeakIdKeyDictionary(), WeakIdKeyDictionary()

    def setting(self, tensor: Tensor, first: float) -> Tensor:
        """Note that `tensor` stands for a setting, which was `first` at the export."""
        self._settings[tensor] = first
        return tensor

    def _complement(self, setting: Tensor) -> Tensor:
        """1 - setting. In float32, 1 - 0.999 would have only four good digits."""
        first = self._settings[setting]
        return (first - setting) + (1 - first)

    def _power(self, logarithm_of_base: Any, exponent: Tensor) -> Tensor:
        logarithm = exponent.to(self._dtype) * logarithm_of_base
        self._logarithms[power := logarithm.exp()] = logarithm
        return power

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if args and isinstance(args[0], Tensor) and args[0] in self._settings:
            setting, other = args[0], args[1] if len(args) > 1 else None
            number = other if isinstance(other, int | float) else None
            if name == "to":  # Adam would round its beta to the parameter's dtype
                return setting
            if name.strip("_") in _COMPARISONS and number == 0:  # whether to skip a term
                return getattr(self._settings[setting], f"__{name.strip('_')}__")(0)
            if name == "__rsub__" and number == 1:
                return self._complement(setting)
            if name.strip("_") == "pow" and isinstance(other, Tensor):
                return self._power((-self._complement(setting)).log1p(), other)
        if name == "__rpow__" and isinstance(args[1], float) and 0 < args[1] < 1:
            return self._power(math.log(args[1]), args[0])
        if name == "__rsub__" and args[0] in self._logarithms and args[1] == 1:
            return -self._logarithms[args[0]].expm1()
        if isinstance(kwargs.get("alpha"), Tensor) and name.rstrip("_") in ("add", "sub"):
            return func(args[0], args[1] * kwargs.pop("alpha"), **kwargs)
        if isinstance(kwargs.get("value"), Tensor) and name.rstrip("_") in ("addcmul", "addcdiv"):
            base, first, second = args
            first = first * kwargs.pop("value")
            term = first * second if name.startswith("addcmul") else first / second
            return base.add_(term) if name.endswith("_") else torch.add(base, term, **kwargs)
        return func(*args, **kwargs)
