"""A counter-based random generator for a training step, whose key is part of the state."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from decomps.blocks import generator
from decomps.core import registry
from decomps.core.diagnostics import recording
from decomps.core.randomness import draws, is_random
from decomps.core.snapshots import same_random_numbers
from decomps.training.errors import TrainingError
from metas.checks import Size
from metas.compat import dispatcher
from metas.schemas import bind

aten = torch.ops.aten
_SEED = 0x5A17


class KeyedRng(TorchDispatchMode):
    """Makes every random op draw from `key`. A trace and an eager run get the same numbers."""

    supports_higher_order_operators = True

    def __init__(self, key: Tensor) -> None:
        super().__init__()
        self.key, self.has_drawn = key, False
        self._keys = generator.round_keys(key)

    def _words(self, shape: Sequence[Size], device: Any) -> Tensor:
        # The salts come from torch's generator, so a checkpoint that rewinds it draws alike.
        with _disable_current_modes():
            salts = torch.randint(-(2**31), 2**31, (2,), device="cpu").tolist()
        first, second = (each.to(device or "cpu") for each in self._keys)
        if torch.initial_seed() != _SEED:  # the model has seeded it, to draw alike in every step
            first, second = first * 0, second * 0
        self.has_drawn = True
        return generator.random_words((first, second), salts, shape)

    def _rand(self, size: Sequence[Size], **options: Any) -> Tensor:
        dtype, device = options.get("dtype") or torch.get_default_dtype(), options.get("device")
        if dtype.is_complex:
            return torch.view_as_complex(
                self._rand([*size, 2], dtype=dtype.to_real(), device=device)
            )
        if dtype == torch.float64:
            return generator.as_double_fraction(*(self._words(size, device) for _ in range(3)))
        bits = 1 - round(math.log2(torch.finfo(dtype).eps))
        return generator.as_fraction(self._words(size, device), bits).to(dtype)

    def _bernoulli(self, like: Tensor, probability: float) -> Tensor:
        if not 0 <= probability <= 1:
            raise TrainingError(f"a probability must lie in [0, 1], got {probability}")
        return generator.falls_below(self._words(like.shape, like.device), probability)

    def _draw(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        named = bind(op, args, kwargs)
        if named.get("generator") is not None:
            raise TrainingError(f"{op} draws from a generator of its own: leave `generator` out")
        if op is aten.rand.default:
            return self._rand(*args, **kwargs)
        if op is aten.native_dropout.default:
            input, share = named["input"], 1 - named["p"]
            is_kept = self._bernoulli(input, share)
            return input * (is_kept.to(input.dtype) * (1 / share if share else 0)), is_kept
        if op is aten.bernoulli.p:
            return self._bernoulli(args[0], named["p"]).to(args[0].dtype)
        with self, recording() as diagnostics:
            result = _decomposed(op, args, kwargs, named)
        if result is NotImplemented:
            reason = diagnostics.declined.get(op, "it has no decomposition")
            raise TrainingError(f"{op} cannot draw from the key in the state: {reason}")
        return result

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if is_random(func) and draws(func, args, kwargs or {}):
            return self._draw(func, args, kwargs or {})
        return dispatcher.redispatch(func, *args, **kwargs or {})


def _decomposed(op: OpOverload, args: Any, kwargs: Any, named: dict[str, Any]) -> Any:
    if entry := registry.entries().get(op):
        return entry(*args, **kwargs)
    if op is aten.rrelu_with_noise.default:
        result, noise = aten.rrelu_with_noise_functional(*args, **kwargs)
        named["noise"].copy_(noise)
        return result
    if op is aten.bernoulli_.float:
        return args[0].copy_(aten.bernoulli.p(args[0], named["p"]))
    if op._opname.endswith("_"):
        name = "normal_functional" if op._opname == "normal_" else op._opname[:-1]
        return args[0].copy_(getattr(aten, name)(*args, **kwargs))
    if dispatcher.is_composite(op):
        return dispatcher.composite_kernel(op)(*args, **kwargs)
    return NotImplemented


@contextlib.contextmanager
def keyed_rng(key: Tensor) -> Iterator[KeyedRng]:
    with same_random_numbers(), KeyedRng(key) as mode:
        torch.default_generator.manual_seed(_SEED)
        yield mode
