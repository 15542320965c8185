"""Random ops on top of `rand` and `randn`: eager's distributions, but not its random numbers."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any
from decomps.blocks.sorting import search
from decomps.core.diagnostics import Declined
from decomps.core.registry import decomposition
from decomps.ops.aten.random.draws import unit_normal, unit_uniform
from metas import checks
from metas.checks import FLOATS, HALVES, INEXACT, NON_COMPLEX, REALS, Size, opmath_dtype, require

aten = torch.ops.aten


def _open_uniform(like: Tensor) -> Tensor:
    """In (0, 1), for taking logarithms."""
    u = unit_uniform(like)
    return u.clamp(min=torch.finfo(u.dtype).eps / 4)


@decomposition("aten.randn.default")
def randn(size: Sequence[Size], **options: Any) -> Tensor:
    """sqrt(-2 log u) cos(2 pi v) (Box and Muller). Complex parts have variance 1/2 each."""
    dtype = options.get("dtype") or torch.get_default_dtype()
    wide = opmath_dtype(dtype.to_real())
    u, v = (aten.rand.default(size, dtype=wide, device=options.get("device")) for _ in range(2))
    radius, angle = (-(1 - u).log()).sqrt(), 2 * math.pi * v
    return torch.polar(radius, angle) if dtype.is_complex else math.sqrt(2) * radius * angle.cos()


@decomposition("aten.randperm.default")
def randperm(n: Size, **options: Any) -> Tensor:
    """The order of random keys, of 46 bits so that they hardly ever tie."""
    high, low = (
        (aten.rand.default([n], dtype=torch.float32, device=options.get("device")) * 2**23).long()
        for _ in range(2)
    )
    return aten.sort.default(high * 2**23 + low)[1]


@decomposition("aten.native_dropout.default", dtypes=FLOATS)
def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    """Each element is kept with probability 1 - p, and divided by that."""
    if train is False:
        return input, torch.ones_like(input, dtype=torch.bool)
    require(0 <= p <= 1, "p must be in [0, 1], got {}", p)
    is_kept = unit_uniform(input) >= p
    return input * is_kept * (1 / (1 - p) if p < 1 else 0), is_kept


@decomposition("aten.rand_like", upcast=False, fixed={"draw": aten.rand.default})
@decomposition("aten.randn_like", upcast=False, fixed={"draw": aten.randn.default})
def like(self: Tensor, *, draw: Callable[..., Tensor], **options: Any) -> Tensor:
    """The core op, with the shape of `self`, and its dtype and device unless others are given."""
    dtype, device = options.get("dtype") or self.dtype, options.get("device") or self.device
    return draw(self.shape, dtype=dtype, device=device)


@decomposition("aten.rand.generator", fixed={"draw": aten.rand.default})
@decomposition("aten.randn.generator", fixed={"draw": aten.randn.default})
def without_generator(
    size: Any, *, draw: Callable[..., Tensor], generator: None, **options: Any
) -> Tensor:
    """The core op, if the generator is the default one."""
    return draw(size, **options)


def _integers(
    low: Size, high: Size, shape: Sequence[Size], dtype: torch.dtype, device: Any
) -> Tensor:
    """63 random bits modulo the range, 21 from each float, so that no float64 is needed."""
    require(not dtype.is_complex, "dtype must not be complex")
    require(low < high, "low ({}) must be less than high ({})", low, high)
    if dtype in checks.INTEGERS or dtype == torch.bool:
        least, most = (
            (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        )
        require(low >= least and high - 1 <= most, "[{}, {}) does not fit {}", low, high, dtype)
    elif isinstance(high, int) and max(-low, high - 1) > 2 / torch.finfo(dtype).eps:
        raise Declined(f"{dtype} cannot hold every integer of the range")
    span = high - low
    if isinstance(span, int) and span > 2**48 and (span & (span - 1) or span > 2**63):
        raise Declined("63 bits would not cover so wide a range evenly")
    parts = (aten.rand.default([3, *shape], dtype=torch.float32, device=device) * 2**21).long()
    bits = (parts[0] * 2**21 + parts[1]) * 2**21 + parts[2]
    return (bits if isinstance(span, int) and span == 2**63 else bits.fmod(span)) + low


@decomposition("aten.randint")
def randint(*arguments: Any, **options: Any) -> Tensor:
    """Uniform integers in [low, high)."""
    *bounds, size = arguments
    low, high = (0, *bounds)[-2:]
    return _integers(low, high, size, options.get("dtype") or torch.int64, options.get("device"))


@decomposition("aten.randint_like.default", "aten.randint_like.low_dtype", upcast=False)
@decomposition("aten.randint_like.generator", "aten.randint_like.low_generator_dtype", upcast=False)
def randint_like(self: Tensor, *bounds: Size, **options: Any) -> Tensor:
    """Uniform integers in [low, high)."""
    low, high = (0, *bounds)[-2:]
    return like(self, draw=functools.partial(_integers, low, high), **options)


@decomposition("aten.random", upcast=False, dtypes=NON_COMPLEX)
def random(self: Tensor, *bounds: int | None, generator: None = None) -> Tensor:
    """Uniform integers, by default from 0 to the last that the dtype holds without gaps."""
    low, high = (0, None, *bounds)[-2:] if len(bounds) != 1 else (0, *bounds)
    if high is None and self.is_floating_point():
        high = int(2 / torch.finfo(self.dtype).eps) + 1
    elif high is None:
        high = 2 if self.dtype == torch.bool else torch.iinfo(self.dtype).max + 1
    return _integers(low or 0, high, self.shape, self.dtype, self.device)


@decomposition("aten.bernoulli.p", "aten.bernoulli.Tensor", dtypes=NON_COMPLEX)
def bernoulli(self: Tensor, p: Tensor | float, *, generator: None = None) -> Tensor:
    """u < p."""
    if isinstance(p, Tensor):
        checks.kernel_dtype("p", p)
        p = p.to(self.device)  # the CUDA kernel accepts `p` on the CPU
        raise_if_any(~((p >= 0) & (p <= 1)), "p must lie in [0, 1]")
        return unit_uniform(p, self.shape) < p.expand(self.shape)
    require(0 <= p <= 1, "p must lie in [0, 1], got {}", p)
    return unit_uniform(self) < p


@decomposition(
    "aten.bernoulli.default", replaces="accepts probabilities outside [0, 1]", dtypes=FLOATS
)
def bernoulli_of_self(self: Tensor, *, generator: None = None) -> Tensor:
    """u < self."""
    return bernoulli(self, self)


@decomposition("aten.uniform", upcast=False, dtypes=INEXACT)
def uniform(self: Tensor, low: float = 0, high: float = 1, *, generator: None = None) -> Tensor:
    """low + (high - low) u. What rounds up to `high` becomes `low`, as in the kernel."""
    require(low <= high, "from ({}) must not exceed to ({})", low, high)
    if self.is_complex():
        parts = self.new_empty((*self.shape, 2), dtype=self.dtype.to_real())
        return torch.view_as_complex(uniform(parts, low, high))
    values = (low + (high - low) * unit_uniform(self)).to(self.dtype)
    return torch.where(values == values.new_full((), high), low, values)


def _shifted_normal(base: Tensor, shape: Sequence[Size], mean: Any, std: Tensor | float) -> Tensor:
    if isinstance(std, Tensor):
        raise_if_any(~(std >= 0), "std must not be negative")
    else:
        require(std >= 0, "std must not be negative, got {}", std)
    return unit_normal(base, shape) * std + (complex(mean, mean) if base.is_complex() else mean)


@decomposition("aten.normal_functional", dtypes=INEXACT)
def normal_like(self: Tensor, mean: float = 0, std: float = 1, *, generator: None = None) -> Tensor:
    """mean + std z. The kernel adds the mean to both parts of a complex number."""
    return _shifted_normal(self, self.shape, mean, std)


@decomposition("aten.normal.Tensor_float", "aten.normal.float_Tensor", dtypes=FLOATS)
@decomposition("aten.normal.Tensor_Tensor", dtypes=FLOATS)
def normal(mean: Tensor | float, std: Tensor | float = 1.0, *, generator: None = None) -> Tensor:
    """mean + std z, broadcast."""
    tensors = [t for t in (mean, std) if isinstance(t, Tensor)]
    return _shifted_normal(
        tensors[0], torch.broadcast_shapes(*(t.shape for t in tensors)), mean, std
    )


@decomposition("aten.normal.float_float")
def normal_of_size(mean: float, std: float, size: Sequence[Size], **options: Any) -> Tensor:
    """mean + std z."""
    dtype = options.get("dtype") or torch.get_default_dtype()
    base = aten.empty.memory_format(
        [0], dtype=torch.float32 if dtype in HALVES else dtype, device=options.get("device")
    )
    return _shifted_normal(base, size, mean, std)


@decomposition("aten.log_normal", dtypes=FLOATS)
def log_normal(self: Tensor, mean: float = 1, std: float = 2, *, generator: None = None) -> Tensor:
    """exp(mean + std z)."""
    require(std > 0, "std must be positive, got {}", std)
    return (mean + std * unit_normal(self)).exp()


@decomposition("aten.exponential", dtypes=FLOATS)
def exponential(self: Tensor, lambd: float = 1, *, generator: None = None) -> Tensor:
    """-log(1 - u) / lambda, which is never 0."""
    require(lambd > 0, "lambd must be positive, got {}", lambd)
    return (-_open_uniform(self)).log1p() / -lambd


@decomposition("aten.cauchy", dtypes=FLOATS)
def cauchy(self: Tensor, median: float = 0, sigma: float = 1, *, generator: None = None) -> Tensor:
    """median + sigma tan(pi (u - 1/2))."""
    require(sigma > 0, "sigma must be positive, got {}", sigma)
    return median + sigma * (math.pi * (_open_uniform(self) - 0.5)).tan()


@decomposition("aten.geometric", dtypes=REALS)
def geometric(self: Tensor, p: float, *, generator: None = None) -> Tensor:
    """ceil(log u / log(1 - p))."""
    require(0 < p < 1, "p must lie in (0, 1), got {}", p)
    return (_open_uniform(self).log() / math.log1p(-p)).ceil()


@decomposition("aten.multinomial", dtypes=FLOATS)
def multinomial(
    self: Tensor, num_samples: Size, replacement: bool = False, *, generator: None = None
) -> Tensor:
    """Search the running sums; or, without replacement, rank weight / Exp(1) (Gumbel's trick)."""
    require(num_samples > 0, "num_samples must be positive")
    require(replacement or num_samples <= self.shape[-1], "num_samples exceeds the categories")
    raise_if_any(~((self >= 0) & self.isfinite()), "self must be finite and not negative")
    raise_if_any(self.sum(-1) == 0, "self must have a positive sum")
    if not replacement:
        return (self.log() - exponential(self).log()).topk(num_samples)[1]
    totals = self.cumsum(-1)
    draws = unit_uniform(self, (*self.shape[:-1], num_samples))
    return search(totals / totals[..., -1:], draws, right=True)


@decomposition(
    "aten.rrelu_with_noise_functional",
    dtypes=(*checks.FULL_FLOATS, torch.bfloat16),
    cuda_dtypes=[torch.float16],
)
def rrelu(
    self: Tensor,
    noise: Tensor,
    lower: float = 0.125,
    upper: float = 1 / 3,
    training: bool = False,
    generator: None = None,
) -> tuple[Tensor, Tensor]:
    """A leaky ReLU whose slope is uniform in training, and their mean otherwise."""
    require(lower <= upper, "lower must not exceed upper")
    if not training:
        return torch.where(self > 0, self, self * ((lower + upper) / 2)), noise
    slopes = torch.where(self <= 0, lower + (upper - lower) * unit_uniform(self), 1)
    return self * slopes, slopes


@decomposition("aten.rrelu_with_noise_backward", dtypes=FLOATS)
def rrelu_backward(
    grad_output: Tensor,
    self: Tensor,
    noise: Tensor,
    lower: float,
    upper: float,
    training: bool,
    self_is_result: bool,
) -> Tensor:
    """The gradient times the slopes."""
    if training:
        return grad_output * noise
    return torch.where(self > 0, grad_output, grad_output * ((lower + upper) / 2))
