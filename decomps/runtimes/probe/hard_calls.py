"""Calls that torch's operator tests lack, and on which a runtime may go wrong.

The first call of an op should be an ordinary one: it is tried in every dtype.
"""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import randint, randn
from torch._ops import OpOverload

aten = torch.ops.aten
Call = tuple[OpOverload, tuple[Any, ...], dict[str, Any]]
DTYPES = (
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16),
    *(torch.int64, torch.int32, torch.int8, torch.uint8, torch.bool),
)


def _call(op: OpOverload, *args: Any, **kwargs: Any) -> Call:
    return op, args, kwargs


def _values(*shape: int) -> torch.Tensor:
    return 5 * randn(shape)


def _ties(*shape: int) -> torch.Tensor:
    return randint(3, shape).float()


def _pointwise() -> Iterator[Call]:
    halves = torch.tensor([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 0.3, -7.7, 0.0, 3e9, -3e9, 40.0])
    infinite = torch.tensor([-math.inf, math.inf, 0.0, -0.0, 1.0, -100.0, 100.0, 1e-20, 1e20])
    for name in "round floor ceil trunc sign abs neg relu".split():  # noqa: SIM905
        yield _call(getattr(aten, name).default, _values(3, 4))
        yield _call(getattr(aten, name).default, halves)
    names = "exp expm1 log log1p tanh sigmoid erf atan asinh sinh cosh reciprocal sqrt rsqrt isinf"
    for name in names.split():
        yield _call(getattr(aten, name).default, torch.rand(3, 4) + 0.5)
        yield _call(getattr(aten, name).default, infinite)
        yield _call(getattr(aten, name).default, torch.logspace(-7, 1.5, 20))
    yield _call(aten.constant_pad_nd.default, _values(3, 4), [1, 2], math.inf)
    yield _call(aten.isnan.default, torch.tensor([1.0, math.nan, math.inf]))
    divisors = torch.tensor([-3.0, -2.0, 2.0, 5.0])
    for op in (aten.remainder.Tensor, aten.fmod.Tensor, aten.div.Tensor, aten.atan2.default):
        yield _call(op, _values(6, 4), divisors)
    yield _call(aten.atan2.default, torch.tensor([[0.0], [1], [-1]]), torch.tensor([0.0, 1, -1]))
    for mode in ("floor", "trunc"):
        yield _call(aten.div.Tensor_mode, _values(6, 4), divisors, rounding_mode=mode)
        yield _call(aten.div.Tensor_mode, _values(6, 4), -3, rounding_mode=mode)
        yield _call(
            aten.div.Tensor_mode, randint(-20, 20, (6, 4)), divisors.long(), rounding_mode=mode
        )
        yield _call(aten.div.Tensor_mode, randint(-20, 20, (6, 4)), 3, rounding_mode=mode)
    yield _call(aten.floor_divide.default, randint(-20, 20, (6, 4)), divisors.long())
    yield _call(aten.floor_divide.default, _values(6, 4), divisors)
    yield _call(aten.floor_divide.default, torch.ones(2), torch.tensor([0.1, 0.2]))
    yield _call(
        aten.div.Tensor_mode, torch.ones(2), torch.tensor([0.1, 0.2]), rounding_mode="floor"
    )
    yield _call(aten.pow.Tensor_Tensor, torch.tensor([[-2.0], [0], [3]]), torch.arange(5.0))
    yield _call(aten.pow.Tensor_Scalar, _values(3, 4), 2)
    yield _call(aten.pow.Tensor_Scalar, _values(3, 4), 3)
    yield _call(aten.pow.Scalar, 2, torch.arange(6.0))
    for name in "add sub mul div remainder fmod eq ne lt le gt ge".split():  # noqa: SIM905
        yield _call(getattr(aten, name).Tensor, _values(6, 4).round(), divisors)
        yield _call(getattr(aten, name).Scalar, _values(6, 4).round(), 3)
    for name in "add sub mul div".split():  # noqa: SIM905
        yield _call(getattr(aten, name).Tensor, _values(3, 4), 3)
        yield _call(getattr(aten, name).Tensor, randint(9, (3, 4)), 3)
    yield _call(aten.clamp.default, _values(3, 4), 1.0, 4.0)
    yield _call(aten.clamp.default, randint(9, (3, 4)), None, 4)
    yield _call(aten.clamp.default, randint(9, (3, 4)), 2)
    # Other ops run in int32 instead of int16, so only the casts are needed.
    for source in (*DTYPES, torch.int16):
        for dtype in {*DTYPES, torch.int16} - {source}:
            values = torch.tensor(
                [0, 1, 2.7, 100, 0.4]
                + [-1.7, -100]
                * (source.is_signed and (dtype != torch.uint8 or not source.is_floating_point))
            )
            wide = [300, 256] * (source in (torch.int64, torch.int32)) + [200] * (
                source == torch.uint8
            )
            yield _call(
                aten._to_copy.default,
                torch.cat([values, torch.tensor(wide)]).to(source),
                dtype=dtype,
            )


def _indexing() -> Iterator[Call]:
    x, rows = _values(5, 4), torch.tensor([3, 0, 3, -1, -5, 3])
    yield _call(aten.index.Tensor, x, [rows])
    yield _call(aten.index.Tensor, x, [rows, torch.tensor([[-1], [2]])])
    yield _call(aten.index_put.default, x, [rows[1:4]], _values(3, 4))
    yield _call(aten.index_put.default, x, [rows], _values(6, 4), True)
    yield _call(aten.index_put.default, x, [None, rows[:4]], _values(5, 4), True)
    yield _call(aten.index_put.default, x, [rows, rows.clamp(min=-1)], _values(6), True)
    index = randint(4, (7, 4))
    yield _call(aten.gather.default, x, 0, index)
    yield _call(aten.gather.default, x, 0, index[:, :2].clone())
    yield _call(aten.scatter_add.default, x, 0, index, _values(7, 4))
    yield _call(aten.scatter_add.default, x, 1, index[:3].clone(), _values(3, 4))
    yield _call(aten.scatter.src, x, 0, randn(5, 4).argsort(0)[:3].clone(), _values(3, 4))
    for reduce in ("amax", "sum", "prod", "mean", "amin"):
        for own in (True, False):
            yield _call(
                aten.scatter_reduce.two, x, 0, index, _values(7, 4), reduce, include_self=own
            )
    # Beyond 16 elements, eager itself leaves the order of ties open.
    yield _call(aten.sort.default, _ties(3, 12), 1)
    yield _call(aten.sort.default, _ties(12, 3), 0, True)
    # Medians and quantiles rely on the place of NaN.
    yield _call(aten.sort.default, torch.tensor([[2, math.nan, 7, math.inf, 1, 5, 3]]), 1)
    yield _call(aten.topk.default, torch.randperm(40).view(4, 10).float(), 3, 1)
    yield _call(aten.topk.default, torch.randperm(40).view(4, 10).float(), 10, 1, False)
    yield _call(aten.topk.default, torch.randperm(40).view(4, 10).float(), 1, 0)
    for op in (aten.argmax.default, aten.argmin.default, aten.max.dim, aten.min.dim):
        yield _call(op, _ties(5, 40), 1)
        yield _call(op, torch.tensor([[math.inf] * 4, [-math.inf] * 4, [2, math.nan, 1, 3]]), 1)
    for op in (aten.amax.default, aten.amin.default):
        yield _call(op, _values(5, 6), [1])
        yield _call(op, torch.tensor([[-math.inf] * 2, [math.inf] * 2, [-math.inf, 1]]), [1])
    for op in (aten.sum.dim_IntList, aten.mean.dim):
        yield _call(op, _values(5, 6), [1])
    yield _call(aten.prod.dim_int, _values(5, 3), 1)
    yield _call(aten.prod.dim_int, torch.tensor([[3**19, 7**10, 3], [-5, 2**53 + 1, 1]]), 1)
    yield _call(aten.prod.default, _values(2, 3))
    yield _call(aten.prod.default, torch.tensor([3**19, 7**10, 3]))
    yield _call(aten.nonzero.default, _ties(3, 5))


def _layers() -> Iterator[Call]:
    x, image = randn(2, 5, 8), randn(2, 4, 7, 6)
    scale, shift = randn(8), randn(8)
    yield _call(aten.mm.default, randn(5, 8), randn(8, 3))
    yield _call(aten.bmm.default, x, randn(2, 8, 3))
    yield _call(aten.matmul.default, x, randn(8, 3))
    yield _call(aten.linear.default, x, randn(3, 8), randn(3))
    yield _call(aten.conv2d.default, image, randn(6, 4, 3, 3), randn(6), [1, 1], [1, 1])
    yield _call(
        aten.convolution.default,
        image,
        randn(6, 4, 3, 3),
        randn(6),
        [1, 1],
        [1, 1],
        [1, 1],
        False,
        [0, 0],
        1,
    )
    yield _call(aten.max_pool2d.default, image, [3, 3], [2, 2], [1, 1])
    yield _call(aten.max_pool2d_with_indices.default, image, [3, 3], [2, 2], [1, 1])
    yield _call(aten.max_pool2d_with_indices.default, _ties(2, 3, 6, 6), [2, 2], [2, 2])
    yield _call(aten.avg_pool2d.default, image, [3, 3], [2, 2], [1, 1], False, False)
    yield _call(aten.adaptive_avg_pool2d.default, image, [1, 1])
    for eps in (1e-5, 1e-12):
        small = x * math.sqrt(eps)
        yield _call(aten.layer_norm.default, small, [8], scale, shift, eps)
        yield _call(aten.native_layer_norm.default, small, [8], scale, shift, eps)
        yield _call(aten.group_norm.default, small.mT.contiguous(), 2, scale, shift, eps)
        statistics = (torch.zeros(8), torch.rand(8) * eps, 0.1, eps)
        yield _call(
            aten._native_batch_norm_legit_no_training.default,
            small.view(10, 8, 1, 1),
            scale,
            shift,
            *statistics,
        )
    attend, heads = aten.scaled_dot_product_attention.default, [randn(2, 4, 5, 8) for _ in range(3)]
    mask = torch.rand(2, 1, 5, 5) > 0.3
    mask[0, 0, 1] = False  # eager gives zeros for a row that sees nothing
    yield _call(attend, *heads)
    yield _call(attend, *heads, None, 0.0, True, scale=0.3)
    yield _call(attend, *heads, mask)
    yield _call(attend, *heads, randn(2, 1, 5, 5))
    yield _call(attend, *heads, randn(2, 1, 5, 5).masked_fill(~mask, -math.inf), scale=0.3)
    yield _call(attend, heads[0], randn(2, 2, 5, 8), randn(2, 2, 5, 8), enable_gqa=True)
    yield _call(aten.rand.default, [40, 50])
    yield _call(aten.randn.default, [40, 50])


def calls() -> Iterator[Call]:
    yield from _pointwise()
    yield from _indexing()
    yield from _layers()
