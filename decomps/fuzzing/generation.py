"""Drawing a program from a seed."""

import dataclasses
import random
import re
from collections.abc import Sequence
from typing import get_args

import torch
from torch import Tensor

from decomps.fuzzing import inputs
from decomps.fuzzing.inputs import Kind
from decomps.fuzzing.program import Program, Values, evaluate
from decomps.fuzzing.templates import FAMILIES, ON_LONG_ROWS

DTYPES = (
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool),
)
_NUMBERS = (0, 1, -1, 2, -3, 7, 0.0, 1.0, -1.0, 0.5, -2.5, 0.1, 1e-8, 1.000001, 1e4)
_SIZES, _DYNAMIC_SIZES, _LONG_ROW = (1, 2, 3, 4, 5, 6, 8, 17), (5, 2, 7, 8, 3, 6), 3000
_KINDS: tuple[Kind, ...] = ("ordinary", *get_args(Kind), "ordinary")
"""Of each call. The last one gets a bad index, if the program takes an index."""
_MOST_ELEMENTS, _MOST_DIMENSIONS, _MOST_TRIES = 30_000, 5, 300


@dataclasses.dataclass
class _Statement:
    """A template, with its placeholders drawn, and the weights and inputs that they add."""

    rng: random.Random
    x: list[Tensor]
    """In each call."""
    taken: int
    dtypes: Sequence[torch.dtype]

    def __post_init__(self) -> None:
        self.dim = self._any_dim()
        self.weights: Values = {}
        self.inputs: dict[str, list[Tensor]] = {}

    def fill(self, template: str, x: str, y: str) -> str:
        drawn = re.sub(r"\{(\w+)(?::([\w,]*))?}", lambda m: self._draw(*m.groups()), template)
        return re.sub(r"\b[xy]\b", lambda match: x if match[0] == "x" else y, drawn)

    def _any_dim(self) -> int:
        rank = max(self.x[0].ndim, 1)
        return self.rng.randrange(-rank, rank)

    def _draw(self, placeholder: str, shape: str | None) -> str:
        if placeholder in ("weight", "index"):
            return self._weight(shape) if placeholder == "weight" else self._index(shape)
        choices: dict[str, Sequence[object]] = {
            "number": [f"({each})" if each < 0 else each for each in _NUMBERS],
            "small": (1, 2, 3),
            "flag": (False, True),
            "dtype": self.dtypes,
            "float": [each for each in self.dtypes if each.is_floating_point],
            "dim": [self._any_dim()],
            "d": [self.dim],
            "n": [f"x.shape[{self.dim}]"],
        }
        return str(self.rng.choice(choices[placeholder]))

    def _shape(self, text: str | None, x: Tensor) -> list[int]:
        if text is None:
            return list(x.shape)
        dims = {"last": -1, "channels": 1, "n": self.dim}
        return [x.shape[dims[w]] if w in dims else int(w) for w in text.split(",") if w]

    def _new_name(self, letter: str) -> str:
        return f"{letter}{self.taken + len(self.weights) + len(self.inputs)}"

    def _weight(self, shape: str | None) -> str:
        name, x = self._new_name("w"), self.x[0]
        self.weights[name] = inputs.draw(self._shape(shape, x), x.dtype, "ordinary", self.rng)
        return name

    def _index(self, shape: str | None) -> str:
        name, generator = self._new_name("i"), inputs.seeded(self.rng)
        drawn = [
            torch.randint(x.shape[self.dim], self._shape(shape, x), generator=generator)
            for x in self.x
        ]
        self.inputs[name] = drawn
        return name


class _Builder:
    def __init__(
        self, rng: random.Random, dtypes: Sequence[torch.dtype], families: Sequence[str]
    ) -> None:
        self.rng, self.dtypes = rng, dtypes
        shape = rng.choices(_SIZES, k=rng.choice((1, 2, 2, 3, 3, 4, 4, 4)))
        while torch.Size(shape).numel() > 600:
            shape[shape.index(max(shape))] //= 2
        self.families = families
        on_long_rows = [name for name in self.families if name in ON_LONG_ROWS]
        if rng.random() < 0.08 and on_long_rows:
            shape, self.families = [rng.choice((1, 3)), _LONG_ROW], on_long_rows
        dynamic = rng.choice((0, 0, len(shape) - 1)) if rng.random() < 0.35 else None
        shapes = [[n if d == dynamic else s for d, s in enumerate(shape)] for n in _DYNAMIC_SIZES]
        is_channels_last = len(shape) == 4 and rng.random() < 0.3
        layout = torch.channels_last if is_channels_last else torch.contiguous_format
        first = rng.choice(dtypes) if rng.random() < 0.4 else torch.float32
        own = {"a": first, "b": first, "c": rng.choice(dtypes)}
        self.calls = [
            {
                name: inputs.draw(size, dtype, kind, rng).contiguous(memory_format=layout)
                for name, dtype in own.items()
            }
            for size, kind in zip(shapes, _KINDS, strict=True)
        ]
        self.values = [dict(call) for call in self.calls]
        self.statements: dict[str, str] = {}
        self.weights: Values = {}
        self.family = rng.choice(self.families)

    def try_to_extend(self) -> None:
        """Neighbours often come from one family, since optimisers merge ops of a kind."""
        rng, names = self.rng, list(self.values[0])
        family = self.family if rng.random() < 0.3 else rng.choice(self.families)
        x, y = names[-1] if self.statements else "a", rng.choice(names)
        taken = len(self.weights) + len(self.calls[0])
        statement = _Statement(rng, [each[x] for each in self.values], taken, self.dtypes)
        try:
            expression = statement.fill(rng.choice(FAMILIES[family]), x, y)
            added = [{n: t[i] for n, t in statement.inputs.items()} for i in range(len(_KINDS))]
            pairs = zip(self.values, added, strict=True)
            results = [evaluate(expression, old | new | statement.weights) for old, new in pairs]
        except Exception:
            return
        if not self._is_useful(results):
            return
        name, self.family = f"v{len(self.statements)}", family
        self.statements[name] = expression
        self.weights |= statement.weights
        for call, values, new, result in zip(self.calls, self.values, added, results, strict=True):
            call.update(new)
            values[name] = result

    def _is_useful(self, results: list[Tensor]) -> bool:
        """A result that is the same everywhere would hide the statements before it."""
        first = results[0]
        if first.dtype not in self.dtypes or first.ndim > _MOST_DIMENSIONS:
            return False
        if any(
            each.ndim != first.ndim or not 0 < each.numel() <= _MOST_ELEMENTS for each in results
        ):
            return False
        values = torch.cat([each.flatten() for each in results]).double()
        return len(values[values.isfinite()].unique()) > 1

    def spoil_an_index(self, program: Program) -> None:
        if names := [name for name in program.calls[-1] if name.startswith("i")]:
            index = program.calls[-1][self.rng.choice(names)].view(-1)
            far = self.rng.choice((-1, -1, int(index.max()) + 1, 40, -40, 10**9))
            index[self.rng.randrange(len(index))] = far


def generate(seed: int, dtypes: Sequence[torch.dtype], families: Sequence[str]) -> Program:
    """A program of up to 8 statements."""
    rng = random.Random(seed)
    builder, length = _Builder(rng, dtypes, families), rng.randint(2, 8)
    for _ in range(_MOST_TRIES):
        if len(builder.statements) < length:
            builder.try_to_extend()
    *earlier, last = list(builder.statements) or ["a"]
    # A value that is an output too cannot be fused away.
    outputs = [*(name for name in earlier if rng.random() < 0.2), last]
    program = Program(builder.statements, outputs, builder.weights, builder.calls).pruned()
    builder.spoil_an_index(program)
    return program
