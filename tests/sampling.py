"""Samples: how a family declares them, and the ways in which they are varied.

A sample function takes a `Maker` and yields `call(...)`s. The maker decides the sizes, the dtype,
the device and the layout, so one function gives every variant.
"""

import collections
import contextlib
import dataclasses
import functools
import importlib
import math
import random
from pathlib import Path

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from decomps.core.cotangents import gradients
from decomps.verify import cuda
from decomps.verify.calls import Call, exact_copy, is_inexact
from decomps.verify.reference import Reference
from metas import schemas


def seed_torch(seed):
    """`torch.manual_seed` formats a stack trace for each kind of device that is not there."""
    (torch if torch.cuda.is_available() else torch.default_generator).manual_seed(seed)


def call(*args, **kwargs):
    return args, kwargs


@dataclasses.dataclass
class Maker:
    dtype: torch.dtype = torch.float32
    device: str = "cpu"
    layout: str = "contiguous"
    non_finite: bool = False
    has_edges: bool = False
    """Some values are 0, -0.0, 1 or -1, tiny, or repeated, where the range allows it."""
    # All different, and none a multiple of its neighbour, so that a swapped dimension shows.
    sizes: tuple = (3, 5, 4, 7, 6)
    seed: int = 0

    def __post_init__(self):
        self.a, self.b, self.c, self.d, self.e = self.sizes
        self.random = torch.Generator().manual_seed(self.seed)

    def __call__(self, *shape, low=-2.0, high=2.0, finite=False, dtype=None):
        """Random values in the variant's dtype and layout."""
        dtype = dtype or self.dtype
        values = low + (high - low) * torch.rand(shape, generator=self.random, dtype=torch.float64)
        if dtype.is_complex:
            values = torch.complex(values, self(*shape, dtype=torch.float64, finite=True).cpu())
        elif dtype == torch.bool:
            values = values > (low + high) / 2
        elif not dtype.is_floating_point:
            values = (3 * (values if dtype.is_signed else values.abs())).round()
        elif self.non_finite and not finite and values.numel():
            places = torch.randint(values.numel(), (3,), generator=self.random)
            values.view(-1)[places] = torch.tensor([math.inf, -math.inf, math.nan]).double()
        if self.has_edges and dtype.is_floating_point and not finite and values.numel():
            edges = [x for x in (0.0, -0.0, 1.0, -1.0, 1e-4) if low <= x <= high]
            edges = torch.tensor([*edges, values.view(-1)[0]], dtype=torch.float64)
            places = torch.randint(values.numel(), edges.shape, generator=self.random)
            values.view(-1)[places] = edges
        values = values.to(dtype)
        if dtype.is_floating_point:  # Core ATen cannot read the sign of a NaN
            values = torch.where(values.isnan(), values.abs(), values)
        return self.lay_out(values)

    def index(self, high, *shape, low=0, dtype=torch.int64):
        values = torch.randint(low, max(high, low + 1), shape, generator=self.random)
        return self.lay_out(values.to(dtype))

    def tensor(self, values, dtype=None):
        return self.lay_out(torch.as_tensor(values, dtype=torch.float64).to(dtype or self.dtype))

    def ints(self, values, dtype=torch.int64):
        return self.lay_out(torch.as_tensor(values, dtype=dtype))

    def lengths(self, count, longest=4):
        """Ragged lengths with an empty row, as a list."""
        lengths = torch.randint(1, longest + 1, (count,), generator=self.random).tolist()
        return [0 if i == 1 else n for i, n in enumerate(lengths)]

    def lay_out(self, tensor):
        tensor = tensor.to(self.device)
        backwards = list(range(tensor.ndim))[::-1]
        if self.layout == "transposed":
            return tensor.permute(backwards).contiguous().permute(backwards)
        if self.layout == "strided":
            return torch.stack([tensor.new_zeros(tensor.shape), tensor], -1)[..., 1]
        if self.layout == "channels_last" and tensor.ndim in (4, 5):
            return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
        return tensor


@dataclasses.dataclass
class Sources:
    valid: list = dataclasses.field(default_factory=list)
    invalid: list = dataclasses.field(default_factory=list)
    declines: list = dataclasses.field(default_factory=list)
    opinfos: list = dataclasses.field(default_factory=list)


_sources = collections.defaultdict(Sources)


def _overloads(names):
    for name in names:
        # An op that this torch lacks has no entry either; a misspelt one fails for lack of samples.
        # Looking it up would spend a tenth of a second on a suggestion.
        namespace, packet, *_ = name.split(".")
        if hasattr(getattr(torch.ops, namespace), packet):
            with contextlib.suppress(ValueError):
                yield from schemas.functional_overloads(name)


def samples(*names, reaches=()):
    """Declare valid calls. The calls that they make to `reaches`, backward too, are samples too."""

    def decorate(function):
        for op in _overloads(names):
            direct = functools.partial(_calls, op, function)
            _sources[op].valid.append(direct)
            for inner in _overloads(schemas.each(reaches)):
                _sources[inner].valid.append(functools.partial(_reached, inner, direct))
        return function

    return decorate


def refused(*names):
    """Declare calls that eager refuses, each with the word that our message must contain."""

    def decorate(function):
        for op in _overloads(names):
            _sources[op].invalid.append(function)
        return function

    return decorate


def declines(reason, *names, dtypes=None):
    """Declare that the entries may decline a sample that eager accepts, for this reason.

    With `dtypes`, only where the first tensor has one of those. Any other decline is a failure.
    """
    for op in _overloads(names):
        _sources[op].declines.append((reason, dtypes))


def is_expected_decline(op, reason, call):
    first = call.tensors[0].dtype if call.tensors else None
    rules = sources(op).declines
    return any(part in reason and (not dtypes or first in dtypes) for part, dtypes in rules)


def opinfo(entries, *names):
    """Declare that the samples of these OpInfo entries reach the named ops."""
    for op in _overloads(names):
        _sources[op].opinfos.extend(entries.split())


def _calls(op, function, maker):
    return [Call(op, *arguments) for arguments in function(maker)]


class _Recording(Reference):
    def __init__(self, op):
        super().__init__()
        self.op, self.calls = op, []

    def run_op(self, func, args, kwargs):
        copies = (
            tree_map_only(torch.Tensor, exact_copy, (args, kwargs)) if func is self.op else None
        )
        result = super().run_op(func, args, kwargs)
        if copies:
            self.calls.append(Call(func, *copies))
        return result


def _reached(op, outer, maker):
    found = []
    for each in outer(maker):
        floats = [i for i, t in enumerate(each.tensors) if is_inexact(t)]
        for wanted in (floats, floats[:1], []):
            inputs = [exact_copy(t).requires_grad_(i in wanted) for i, t in enumerate(each.tensors)]
            with _Recording(op) as recording, contextlib.suppress(Exception):
                gradients(each(*inputs), [t for t in inputs if t.requires_grad])
            if recording.calls:
                found += recording.calls
                break
    return found


@functools.cache
def _import_samples():
    cuda.install()
    root = Path(__file__).parent
    for file in sorted(root.rglob("*_samples.py")):
        importlib.import_module(".".join(file.relative_to(root.parent).with_suffix("").parts))


def sources(op):
    _import_samples()
    return _sources[op]


def valid_calls(op, maker):
    return [each for source in sources(op).valid for each in source(dataclasses.replace(maker))]


def opinfo_samples(info, device, dtype, limit, requires_grad=False):
    """At most `limit` of `info.sample_inputs`, which inspects the whole stack for each sample."""
    source, drawn = iter(info.sample_inputs_func(info, device, dtype, requires_grad)), []
    while True:
        for seed in (seed_torch, random.seed, np.random.seed):
            seed(1234)  # as torch does before each sample
        if (sample := next(source, None)) is None:
            break
        drawn.append(sample)
    return random.Random(0).sample(drawn, min(limit, len(drawn)))


def opinfo_calls(op, maker, limit):
    from torch.testing._internal.common_methods_invocations import op_db

    def outer(_maker):
        for info in op_db:
            wanted = info.full_name in sources(op).opinfos
            if wanted and maker.dtype in info.supported_dtypes(maker.device):
                for sample in opinfo_samples(info, maker.device, maker.dtype, limit):
                    yield Call(info.op, (sample.input, *sample.args), sample.kwargs)

    return _reached(op, outer, maker)


def table_of(rows):
    """Declare samples as {names: function}, for families whose ops need a line or two each."""
    for names, function in rows.items():
        samples(*(f"aten.{name}" for name in names.split()))(function)
