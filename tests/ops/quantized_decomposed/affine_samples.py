import torch

from tests.sampling import call, refused, samples

INT8, UINT8, INT4 = (-128, 127, torch.int8), (0, 255, torch.uint8), (-8, 7, torch.int8)


def scales(m, *shape, dtype=torch.float32):
    return m(*shape, low=0.01, high=0.2, finite=True, dtype=dtype)


def zeros(m, *shape):
    return m.index(5, *shape, low=-5)


def levels(m, *shape, dtype=torch.int8):
    return m.index(128, *shape, low=-128).to(dtype)


def values(m, *shape):
    """A cast of NaN to an integer has no defined result."""
    x = m(*shape)
    return x.masked_fill_(x.isnan(), 0)


@samples("quantized_decomposed.quantize_per_tensor.default")
def quantise(m):
    for each in (INT8, UINT8, INT4, (0, 65535, torch.uint16), (-448, 448, torch.float8_e4m3fn)):
        yield call(values(m, m.a, m.b, m.c, m.d), 0.013, 3, *each)
    yield call(values(m), 0.1, 0, -(2**15), 2**15 - 1, torch.int16)


@refused("quantized_decomposed.quantize_per_tensor.default")
def bad_levels(m):
    yield "quant_min", call(m(3), 0.1, 0, -1, 255, torch.uint8)
    yield "quant_max", call(m(3), 0.1, 0, 0, 255, torch.int8)
    yield "dtype", call(m(3), 0.1, 0, 0, 255, torch.int64)
    yield "scale", call(m(3), 0.0, 0, *INT8)


@samples("quantized_decomposed.quantize_per_tensor.tensor")
def quantise_by_tensors(m):
    yield call(values(m, m.a, m.b, m.c, m.d), scales(m, 1), zeros(m, 1), *INT4)
    yield call(values(m, m.a), scales(m, 1, 1, dtype=torch.float64), zeros(m), *UINT8)
    yield call(values(m), scales(m, dtype=torch.float16), zeros(m, 1) / 2, *INT8)


@samples("quantized_decomposed.quantize_per_tensor.tensor2")
def quantise_within_tensors(m):
    yield call(values(m, m.a, m.b), scales(m, 1), zeros(m, 1), m.ints(-8), m.ints([7]), torch.int8)


@refused("quantized_decomposed.quantize_per_tensor.tensor2")
def bad_tensors(m):
    yield "quant_max", call(m(3), scales(m), zeros(m), m.ints(0), m.ints(200), torch.int8)
    yield "scale", call(m(3), m.tensor(0), zeros(m), m.ints(0), m.ints(9), torch.int8)


@samples("quantized_decomposed.dequantize_per_tensor.default")
def dequantise(m):
    yield call(levels(m, m.a, m.b, m.c, m.d), 0.013, -100, *INT8)
    yield call(levels(m, dtype=torch.uint8), 0.013, 200, *UINT8, out_dtype=torch.bfloat16)
    yield call(levels(m, m.a, dtype=torch.int32), 0.3, 0, 0, 0, torch.int32, out_dtype=torch.double)
    yield call(levels(m, m.a, dtype=torch.float8_e5m2), 0.3, 0, 0, 0, torch.float8_e5m2)


@samples("quantized_decomposed.dequantize_per_tensor.tensor")
def dequantise_by_tensors(m):
    yield call(levels(m, m.a, m.b), scales(m, 1, dtype=torch.float64), zeros(m, 1), *INT8)
    yield call(levels(m), scales(m, 1), zeros(m), *INT8, out_dtype=torch.float16)


@samples("quantized_decomposed.dequantize_per_tensor.tensor2")
def dequantise_within_tensors(m):
    yield call(levels(m, m.a, m.b), scales(m), zeros(m), m.ints(-128), m.ints(127), torch.int8)


@samples("quantized_decomposed.quantize_per_channel")
def quantise_channels(m):
    yield call(values(m, m.a, m.b, m.c, m.d), scales(m, m.b), zeros(m, m.b), 1, *INT4)
    yield call(values(m, m.a, m.b), scales(m, m.b, dtype=torch.float64), zeros(m, m.b), -1, *UINT8)
    yield call(values(m, m.a), scales(m, 1, dtype=torch.bfloat16), zeros(m, 1), 0, *INT8)


@samples("quantized_decomposed.dequantize_per_channel")
def dequantise_channels(m):
    yield call(levels(m, m.a, m.b, m.c, m.d), scales(m, m.c), zeros(m, m.c), 2, *INT8)
    yield call(levels(m, m.a, m.b), scales(m, m.a), None, 0, *INT8, out_dtype=torch.float16)
    yield call(levels(m, m.a), scales(m, m.a, dtype=torch.float64), zeros(m, m.a), -1, *INT8)


@samples("quantized_decomposed.fake_quant_per_channel")
def fake_quantise_channels(m):
    yield call(m(m.a, m.b, m.c), scales(m, m.b), zeros(m, m.b), 1, -8, 7)
    yield call(m(m.a, m.b), scales(m, m.a, dtype=torch.float64), zeros(m, m.a) / 2, 0, -8, 7)


@samples("quantized_decomposed.quantize_per_token")
def quantise_tokens(m):
    for dtype in (torch.float32, torch.float64, torch.bfloat16):
        factors = scales(m, m.a, m.b, 1, dtype=dtype), zeros(m, m.a, m.b, 1)
        yield call(values(m, m.a, m.b, m.c), *factors, *INT8)


@samples("quantized_decomposed.dequantize_per_token")
def dequantise_tokens(m):
    for dtype in (torch.float32, torch.bfloat16):
        factors = scales(m, m.a, m.b, 1, dtype=torch.float64), zeros(m, m.a, m.b, 1)
        yield call(levels(m, m.a, m.b, m.c), *factors, *INT8, dtype)


@samples("quantized_decomposed.quantize_per_channel_group")
def quantise_groups(m):
    rows = m.a + 1
    yield call(m(rows, 12), scales(m, rows, 3), zeros(m, rows, 3), *INT4, 4)
    yield call(m(rows, 6), scales(m, rows, 1), zeros(m, rows, 1), *UINT8, 128)


@refused("quantized_decomposed.quantize_per_channel_group")
def bad_groups(m):
    yield "divide", call(m(2, 6), scales(m, 2, 2), zeros(m, 2, 2), *INT4, 4)
    yield "NaN", call(m(2, 4) * torch.nan, scales(m, 2, 2), zeros(m, 2, 2), *INT4, 2)


@samples("quantized_decomposed.dequantize_per_channel_group")
def dequantise_groups(m):
    rows = m.a + 1
    yield call(levels(m, rows, 12), scales(m, rows, 3), zeros(m, rows, 3), *INT8, 4, torch.float32)
    yield call(levels(m, rows, 6), scales(m, rows, 1), None, *INT8, 128, torch.bfloat16)


@samples("quantized_decomposed.convert_element_type.no_fuse")
def convert(m):
    return [call(m(m.a, m.b), dtype) for dtype in (torch.float16, torch.complex64)]
