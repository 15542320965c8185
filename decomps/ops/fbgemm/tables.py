"""Table-batched embedding lookups. The cost grows with the indices, not with the tables."""

import math
from types import SimpleNamespace as Call
from typing import Any

import torch
from torch import Tensor

from decomps.blocks.data_dependent import outside, raise_if_any
from decomps.blocks.indexing import add_rows, arange, floor_div, pad
from decomps.blocks.precision import upcast
from decomps.core.diagnostics import Declined
from decomps.core.registry import decomposition
from metas.checks import guard_or_false
from metas.ops.fbgemm import tables
from metas.ops.fbgemm.tables import Bags, gather_flat
from metas.outputs import on_cpu
from metas.registry import current_call

_FLOAT32, _FLOAT16, _INT8, _INT4, _INT2 = range(5)
_DEVICE, _HOST = 0, 3


def _pooled(call: Call, bags: Bags, rows: Tensor, is_present: Tensor) -> Tensor:
    places = tables.pooled_indices(call, bags, is_present).flatten()
    terms = tables.contributions(call, bags, rows, call.indice_weights).flatten()
    return add_rows(bags.batch * call.total_D, places, terms).view(bags.batch, call.total_D)


@decomposition("fbgemm.dense_embedding_codegen_lookup_function", upcast=False)
def dense_lookup(*args: Any, **kwargs: Any) -> Tensor:
    """The sum or the mean of each bag's rows, with the features side by side.

    The CPU kernel sums even where no pooling is asked for, and ignores `output_dtype`.
    """
    call = current_call(args, kwargs)
    bags, is_present, places = tables.weight_indices(call)
    rows = upcast(gather_flat(call.dev_weights, places))
    if call.pooling_mode == tables.NO_POOLING and not on_cpu(rows):
        return torch.where(is_present, rows, 0)
    return _pooled(call, bags, rows, is_present)


def _float_at(data: Tensor, places: Tensor, size: int) -> Tensor:
    """The IEEE number of `size` bytes at each place, lowest byte first."""
    *low, top = (
        gather_flat(data, (places + i).clamp(max=data.shape[0] - 1)).int() for i in range(size)
    )
    magnitude = top % 128
    for byte in reversed(low):
        magnitude = magnitude * 256 + byte
    unit, bias = (1 << 10, 15) if size == 2 else (1 << 23, 127)
    exponent = floor_div(magnitude, unit)
    fraction = (magnitude - exponent * unit).float() / unit
    value = (fraction + (exponent > 0)) * torch.pow(2.0, (exponent.clamp(min=1) - bias).float())
    value = torch.where(exponent > 2 * bias, torch.where(fraction > 0, math.nan, math.inf), value)
    return torch.where(top >= 128, -value, value)


def _decoded(call: Call, starts: Tensor, kind: Tensor, bits: Tensor, widest: int) -> Tensor:
    """Integer rows begin with a scale and a bias in float16, and pack from the lowest bits."""
    data, columns = call.dev_weights, arange(widest, starts)
    rows = torch.zeros((), dtype=torch.float32, device=data.device)
    if call.max_int8_D or call.max_int4_D or call.max_int2_D:
        byte = floor_div(columns * bits, 8)
        packed = gather_flat(data, (starts + 4 + byte).clamp(max=data.shape[0] - 1)).float()
        shifted = (packed / _power_of_two(columns * bits - 8 * byte)).floor()
        codes = shifted - (shifted / _power_of_two(bits)).floor() * _power_of_two(bits)
        rows = codes * _float_at(data, starts, 2) + _float_at(data, starts + 2, 2)
    for row_kind, size, width in (
        (_FLOAT16, 2, call.max_float16_D),
        (_FLOAT32, 4, call.max_float32_D),
    ):
        if width:
            rows = torch.where(
                kind == row_kind, _float_at(data, starts + size * columns, size), rows
            )
    return rows


def _power_of_two(exponent: Tensor) -> Tensor:
    """Exact for small exponents, whatever a runtime's `pow` is."""
    return torch.pow(2.0, exponent.float()).round()


@decomposition("fbgemm.int_nbit_split_embedding_codegen_lookup_function", upcast=False)
def quantised_lookup(*args: Any, **kwargs: Any) -> Tensor:
    """As the dense lookup, from rows of bytes. The index -1 is a pruned row, which adds nothing."""
    call = current_call(args, kwargs)
    if call.max_float8_D or call.output_dtype not in tables.FLOAT_OUTPUTS:
        raise Declined("float8 tables and quantised results are not served")
    if not guard_or_false(call.uvm_weights.numel() == 0):
        raise Declined("tables in unified memory are not served")
    placement, name, alignment = (
        (_HOST, "host", 1) if on_cpu(call.dev_weights) else (_DEVICE, "device", 16)
    )
    raise_if_any(call.weights_placements != placement, f"weights_placements must be the {name}")
    kinds, size = call.weights_tys.long(), call.dev_weights.shape[0]
    raise_if_any(kinds > _INT2, "weights_tys must be float32, float16, int8, int4 or int2")
    bags = tables.bags_of(call.offsets, call.indices.shape[0], kinds.shape[0])
    widest = tables.max_quantised_width(call)
    width, is_present = tables.widths_of(call, bags, widest)
    kind, bits = bags.of_feature(kinds), bags.of_feature(_power_of_two(5 - kinds))
    unit = call.row_alignment or alignment
    row_bytes = floor_div(floor_div(width * bits, 8) + 4 * (kind >= _INT8) + unit - 1, unit) * unit
    spans = tables.distance_to_next(call.weights_offsets, pad(call.weights_offsets, 0, 0, 1, size))
    raise_if_any(outside(call.weights_offsets, size), "the tables must lie within dev_weights")
    is_outside = (call.indices < -1) | ((call.indices + 1) * row_bytes > bags.of_feature(spans))
    raise_if_any(bags.is_used & is_outside, "indices out of range")
    is_present = is_present & (call.indices >= 0)[:, None]
    starts = (bags.of_feature(call.weights_offsets) + call.indices * row_bytes).clamp(0, size - 1)
    rows = _decoded(call, starts[:, None], kind[:, None], bits[:, None], widest)
    if call.pooling_mode == tables.NO_POOLING:
        return torch.where(is_present, rows, 0)
    return _pooled(call, bags, rows, is_present)
