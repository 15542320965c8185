"""Running an optimizer whose learning rate and step count are tensors, not numbers."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary


class TensorsForNumbers(TorchFunctionMode):
    """`dtype` is the one in which to compute what eager computes in Python."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self._logarithms = WeakIdKeyDictionary()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__rpow__" and isinstance(args[1], float) and 0 < args[1] < 1:
            logarithm = args[0].to(self._dtype) * math.log(args[1])
            self._logarithms[power := logarithm.exp()] = logarithm
            return power
        if name == "__rsub__" and args[0] in self._logarithms and args[1] == 1:
            # In float32, 1 - 0.999 ** step would have only four good digits.
            return -self._logarithms[args[0]].expm1()
        if isinstance(kwargs.get("alpha"), Tensor) and name.rstrip("_") in ("add", "sub"):
            return func(args[0], args[1] * kwargs.pop("alpha"), **kwargs)
        if isinstance(kwargs.get("value"), Tensor) and name.rstrip("_") in ("addcmul", "addcdiv"):
            base, first, second = args
            first = first * kwargs.pop("value")
            term = first * second if name.startswith("addcmul") else first / second
            return base.add_(term) if name.endswith("_") else torch.add(base, term, **kwargs)
        return func(*args, **kwargs)
