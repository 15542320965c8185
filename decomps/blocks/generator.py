"""Random numbers as a function of a key, in int32 arithmetic that every runtime has."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from metas.checks import Size

_MULTIPLIERS = (0x7FEB352D, 0x846CA68B - 2**32)
"""The multipliers of Chris Wellons's `lowbias32`."""


def new_key(after: Tensor | None = None) -> Tensor:
    """(seed, number of the step). The seed follows from torch's generator, which stays as it is.

    A run that goes on `after` another key gets another seed, even if the generator has not moved.
    """
    copy = torch.Generator().set_state(torch.get_rng_state())
    seed = torch.randint(2**31, (1,), generator=copy).int()
    if after is not None:
        seed = _hash(seed, *round_keys(after.cpu())) & (2**31 - 1)
    return torch.cat([seed, torch.zeros_like(seed)])


def next_key(key: Tensor) -> Tensor:
    return key + torch.arange(2, dtype=key.dtype, device=key.device)


def _xorshift(words: Tensor, bits: int) -> Tensor:
    """words ^ (words >> bits), less the sign. Runtimes lack shifts; float32 is exact here."""
    return words ^ ((words & (2**31 - 2**bits)).float() * 2.0**-bits).int()


def _hash(words: Tensor, *keys: Tensor) -> Tensor:
    for key, multiplier, bits in zip(keys, _MULTIPLIERS, (16, 15), strict=True):
        words = _xorshift(words + key, bits) * multiplier
    return _xorshift(words, 16)


def round_keys(key: Tensor) -> tuple[Tensor, Tensor]:
    """Two words that are unrelated from one step, or seed, to the next."""
    first = _hash(key[1:], key[:1], key[:1])
    return first, _hash(key[:1], first, key[1:])


def random_words(
    keys: tuple[Tensor, Tensor], salts: Sequence[int], shape: Sequence[Size]
) -> Tensor:
    """Uniform int32. `salts` tell apart the draws of one step.

    Only rows and columns are hashed. An element is (row ^ column) times an odd number of its
    column: multiplicative hashing, whose high bits are the good ones.
    """
    *others, width = shape or [1]
    height = math.prod(others)
    places = torch.arange(height + 2 * width, dtype=torch.int32, device=keys[0].device)
    words = _hash(places * (salts[0] | 1), keys[0] + salts[1], keys[1])
    rows, columns, factors = words.split([height, width, width])
    elements = (rows.view(*others, 1) ^ columns) * (factors | 1)
    return elements if shape else elements.view(())


def as_fraction(words: Tensor, bits: int) -> Tensor:
    """The highest bits, as a float32 in [0, 1). No step of it rounds."""
    return (words & -(2 ** (32 - bits))).float() * 2.0**-32 + 0.5


def as_double_fraction(high: Tensor, middle: Tensor, low: Tensor) -> Tensor:
    """53 bits, as a float64 in [0, 1). They come from three words, as only high bits are good."""
    first, second, third = as_fraction(high, 24), as_fraction(middle, 16), as_fraction(low, 13)
    return first.double() + (second.double() + third.double() * 2.0**-16) * 2.0**-24


def falls_below(words: Tensor, probability: float) -> Tensor:
    if probability == 1:
        return torch.ones_like(words, dtype=torch.bool)
    return words < math.floor(probability * 2**32) - 2**31
