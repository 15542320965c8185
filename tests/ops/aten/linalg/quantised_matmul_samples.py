import torch

from metas.compat.versions import RELEASE
from tests.sampling import call, refused, samples

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2


def int8(m, *shape):
    return m.index(128, *shape, low=-128, dtype=torch.int8)


@samples("aten._int_mm")
def integers(m):
    if m.device != "cpu":
        yield call(int8(m, 24, 16).contiguous(), int8(m, 8, 16).contiguous().T)
        return
    yield call(int8(m, m.a, m.b), int8(m, m.b, m.c))
    if RELEASE > (2, 11):  # whose kernel takes no uint8
        yield call(int8(m, m.a, 40).to(torch.uint8), int8(m, 40, m.c))


@samples("aten._weight_int8pack_mm")
def int8_weights(m):
    for depth in (32, m.b + 1):
        x, weight = m(m.a + 1, depth).contiguous(), int8(m, m.c + 1, depth).contiguous()
        yield call(x, weight, m(m.c + 1, finite=True) / 100 if m.dtype.is_floating_point else x[0])


@samples("aten._convert_weight_to_int4pack_for_cpu")
def packing(m):
    for rows in (144, 16, 64):
        yield call(m.index(16, rows, 2 * m.a + 4, dtype=torch.int32), 1)
    yield call(m.index(300, 80, 4, low=-300, dtype=torch.int32), 2)


@refused("aten._convert_weight_to_int4pack_for_cpu")
def bad_packing(m):
    yield "16", call(m.index(16, 8, 4, dtype=torch.int32), 1)
    yield "even", call(m.index(16, 16, 3, dtype=torch.int32), 1)


@samples("aten._weight_int4pack_mm_for_cpu")
def int4_weights(m):
    for rows, depth, group in [(144, 96, 32), (16, 64, 64), (64, 192, 64), (128, 128, 32)]:
        packed = m.index(256, rows, depth // 2, dtype=torch.uint8).contiguous()
        factors = m(depth // group, rows, 2, finite=True)
        yield call(m(m.a + 1, depth).contiguous(), packed, group, factors)


@refused("aten._weight_int4pack_mm_for_cpu")
def bad_groups(m):
    for group in (16, 64):
        yield "qGroupSize", call(m(2, 32), m.index(9, 16, 16).byte(), group, m(2, 16, 2))


def operands(m, first=E4M3):
    rows, depth, columns = (m.a + 1, m.b + 1, m.c + 1) if m.device == "cpu" else (16, 32, 48)
    return m(rows, depth, dtype=first), m(columns, depth, dtype=E4M3).T


def scale(m, *shape):
    return m(*shape, low=0.2, high=2, finite=True, dtype=torch.float32).contiguous()


def row_scales(m, a, b):
    return scale(m, len(a), 1).flatten()[:, None], scale(m, b.shape[1])[None]


@samples("aten._scaled_mm")
def scaled(m):
    a, b = operands(m)
    bias = m(b.shape[1], dtype=torch.bfloat16)
    yield call(a, b, scale(m), scale(m, 1), None, None, torch.float32)
    yield call(*operands(m, E5M2), scale(m), scale(m), bias, None, torch.bfloat16)
    yield call(a, b, scale(m), scale(m), None, scale(m))
    yield call(a, b, scale(m), scale(m), None, scale(m), E5M2)
    if RELEASE > (2, 11) or m.device != "cpu":  # whose CPU kernel takes no scales by row
        yield call(a, b, *row_scales(m, a, b), bias, None, torch.bfloat16)


@refused("aten._scaled_mm")
def bad_scales(m):
    a, b = operands(m)
    yield "scale_a", call(a, b, scale(m), row_scales(m, a, b)[1])
    yield "bias", call(a, b, scale(m), scale(m), m(b.shape[1] + 1))


@samples("aten._scaled_mm_v2")
def scaled_by_recipe(m):
    a, b = operands(m)
    yield call(a, b, [scale(m)], [0], [0], [scale(m)], [0], [0], None, torch.float32)
    yield call(a, b, [scale(m)], [0], [], [scale(m)], [0], [], None, None, [1, 0])
    by_row, by_column = row_scales(m, a, b)
    bias = m(b.shape[1], dtype=torch.bfloat16)
    yield call(a, b, [by_row], [1], [0], [by_column], [1], [0], bias, torch.bfloat16)
