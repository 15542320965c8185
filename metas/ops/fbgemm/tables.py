"""Table-batched embeddings: many tables in one flat tensor, and a batch of bags for each feature.

The derivative and the composites need the index arithmetic too, so it is in this module.
"""

from types import SimpleNamespace as Call
from typing import Any, NamedTuple

import torch
from torch import Tensor

from metas import checks, schemas
from metas.checks import Size, opmath_dtype, raise_if_any, require
from metas.compat.tracing import uses_decomps_table
from metas.ops.aten.jagged import check_indices
from metas.outputs import on_cpu
from metas.registry import composite, current_call, derivative, meta

fbgemm = torch.ops.fbgemm
SUM, MEAN, NO_POOLING = range(3)
_FATAL, _WARNING, _IGNORE = range(3)
FLOAT_OUTPUTS = {0: torch.float32, 1: torch.float16, 5: torch.bfloat16}
"""By FBGEMM's `SparseType`."""


def batch_of(offsets: Tensor, features: Size) -> Size:
    require(features > 0, "there must be at least one feature")
    bags = offsets.shape[0] - 1
    text = "offsets must have one element more than a multiple of the {} features, got {}"
    require(bags >= 0, text, features, bags + 1)
    require(bags % features == 0, text, features, bags + 1)
    return bags // features


def check_lookup(call: Call) -> Size:
    """Check what all lookups share, and give the batch size."""
    checks.rank("dev_weights", call.dev_weights, 1)
    checks.one_of("pooling_mode", call.pooling_mode, (SUM, MEAN, NO_POOLING))
    for name in ("indices", "offsets", "D_offsets", "weights_offsets"):
        check_indices(name, getattr(call, name), call.dev_weights)
    checks.dtype("D_offsets", call.D_offsets, (torch.int32,))
    checks.dtype("weights_offsets", call.weights_offsets, (torch.int64,))
    checks.shape("weights_offsets", call.weights_offsets, (call.D_offsets.shape[0] - 1,))
    if call.indice_weights is not None:
        wide = opmath_dtype(call.dev_weights.dtype)
        checks.dtype("indice_weights", call.indice_weights, {torch.float32, wide})
        checks.shape("indice_weights", call.indice_weights, call.indices.shape)
    return batch_of(call.offsets, call.weights_offsets.shape[0])


class Bags(NamedTuple):
    """The bag of each index. An index outside all bags is not used, and has feature 0."""

    is_used: Tensor
    feature: Tensor
    sample: Tensor
    size: Tensor
    """The size of each index's bag."""
    batch: Size

    def of_feature(self, vector: Tensor) -> Tensor:
        return vector.long().index_select(0, self.feature)


def bags_of(offsets: Tensor, total: Size, features: Size) -> Bags:
    batch, offsets = batch_of(offsets, features), offsets.long()
    sizes = offsets[1:] - offsets[:-1]
    raise_if_any(sizes < 0, "offsets must not decrease")
    raise_if_any((offsets < 0) | (offsets > total), "offsets must lie within the indices")
    starts = offsets.new_zeros(total + 1).scatter_add(
        0, offsets.clamp(0, total), torch.ones_like(offsets)
    )
    bag = starts.narrow(0, 0, total).cumsum(0) - 1
    is_used = (bag >= 0) & (bag < sizes.shape[0])
    bag = torch.where(is_used, bag, 0)
    feature = torch.div(bag, torch.sym_max(batch, 1), rounding_mode="floor")
    size = torch.constant_pad_nd(sizes, (0, 1)).index_select(0, bag)
    return Bags(is_used, feature, bag - feature * batch, size, batch)


def distance_to_next(starts: Tensor, ends: Tensor) -> Tensor:
    """From each of `starts` to the nearest of `ends` beyond it. Features may share a table."""
    gaps = ends - starts[:, None]
    return torch.where(gaps > 0, gaps, gaps.amax(1, keepdim=True)).amin(1)


def widths_of(call: Call, bags: Bags, widest: Size) -> tuple[Tensor, Tensor]:
    """The width of each index's row, and which of `widest` columns it has."""
    widths = call.D_offsets[1:] - call.D_offsets[:-1]
    raise_if_any((widths < 0) | (widths > widest), "D_offsets must rise by at most the largest D")
    is_off = (call.D_offsets[0] != 0) | (call.D_offsets[-1] != call.total_D)
    raise_if_any(is_off, "D_offsets must run from 0 to total_D")
    width = bags.of_feature(widths)
    columns = torch.arange(widest, device=width.device)
    return width, bags.is_used[:, None] & (columns < width[:, None])


def pooled_indices(call: Call, bags: Bags, is_present: Tensor) -> Tensor:
    """Each element's index in the flat result; one past the end for an absent element."""
    start = bags.sample * call.total_D + bags.of_feature(call.D_offsets)
    places = start[:, None] + torch.arange(is_present.shape[1], device=start.device)
    return torch.where(is_present, places, torch.full_like(places, bags.batch * call.total_D))


def contributions(call: Call, bags: Bags, rows: Tensor, weights: Tensor | None) -> Tensor:
    """What each row adds to its bag."""
    rows = rows if weights is None else rows * weights[:, None]
    return rows / bags.size.clamp(min=1)[:, None] if call.pooling_mode == MEAN else rows


def weight_indices(call: Call) -> tuple[Bags, Tensor, Tensor]:
    """For each column of each index's row: whether it is present, and its place in the weights."""
    bags = bags_of(call.offsets, call.indices.shape[0], call.weights_offsets.shape[0])
    width, is_present = widths_of(call, bags, call.max_D)
    rows = bags.of_feature(distance_to_next(call.hash_size_cumsum[:-1], call.hash_size_cumsum))
    is_outside = (call.indices < 0) | (call.indices >= rows)
    raise_if_any(bags.is_used & is_outside, "indices out of range")
    start = bags.of_feature(call.weights_offsets) + call.indices * width
    places = start[:, None] + torch.arange(call.max_D, device=start.device)
    places = torch.where(is_present, places, 0)
    is_outside = (places < 0) | (places >= call.dev_weights.shape[0])
    raise_if_any(is_outside, "the tables must lie within dev_weights")
    return bags, is_present, places


def gather_flat(flat: Tensor, places: Tensor) -> Tensor:
    return flat.index_select(0, places.flatten()).view(places.shape)


def _is_on_cpu(dev_weights: Tensor, *_args: Any, **_kwargs: Any) -> bool:
    return on_cpu(dev_weights)


@meta("fbgemm.dense_embedding_codegen_lookup_function")
def dense_lookup(*args: Any, **kwargs: Any) -> Tensor:
    call = current_call(args, kwargs)
    checks.kernel_dtype("dev_weights", call.dev_weights)
    batch = check_lookup(call)
    checks.dtype("hash_size_cumsum", call.hash_size_cumsum, (torch.int64,))
    checks.shape("hash_size_cumsum", call.hash_size_cumsum, call.D_offsets.shape)
    if call.feature_requires_grad is not None:
        checks.shape(
            "feature_requires_grad", call.feature_requires_grad, call.weights_offsets.shape
        )
    require(call.B_offsets is None, "a batch size for each feature (B_offsets) is not served")
    shape, dtype = (batch, call.total_D), opmath_dtype(call.dev_weights.dtype)
    if not on_cpu(call.dev_weights):
        checks.one_of("output_dtype", call.output_dtype, FLOAT_OUTPUTS)
        dtype = FLOAT_OUTPUTS[call.output_dtype]
        if call.pooling_mode == NO_POOLING:
            shape = (call.indices.shape[0], call.max_D)
    return call.dev_weights.new_empty(shape, dtype=dtype)


@derivative(
    "fbgemm.dense_embedding_codegen_lookup_function",
    saves=[
        *("dev_weights", "weights_offsets", "D_offsets", "hash_size_cumsum"),
        *("indices", "offsets", "indice_weights", "feature_requires_grad"),
    ],
    when=_is_on_cpu,
    replaces="FBGEMM's is within the CPU kernel, where no trace sees it",
)
def dense_lookup_gradients(grad: Tensor, call: Call) -> dict[str, Tensor]:
    bags, is_present, places = weight_indices(call)
    flat = torch.constant_pad_nd(grad.flatten(), (0, 1))
    spread = gather_flat(flat, pooled_indices(call, bags, is_present))
    rows = torch.where(is_present, contributions(call, bags, spread, call.indice_weights), 0)
    tables = rows.new_zeros(call.dev_weights.shape).scatter_add(0, places.flatten(), rows.flatten())
    found = {"dev_weights": tables.to(call.dev_weights.dtype)}
    if call.indice_weights is None:
        return found
    if call.feature_requires_grad is not None:
        is_present = is_present & (bags.of_feature(call.feature_requires_grad) != 0)[:, None]
    products = contributions(call, bags, spread, None) * gather_flat(call.dev_weights, places)
    return found | {"indice_weights": torch.where(is_present, products, 0).sum(1)}


@meta(
    "fbgemm.int_nbit_split_embedding_codegen_lookup_function",
    any_device=["uvm_weights", "lxu_cache_weights", "lxu_cache_locations"],
    replaces="does not check its arguments",
)
def quantised_lookup(*args: Any, **kwargs: Any) -> Tensor:
    call = current_call(args, kwargs)
    checks.dtype("dev_weights", call.dev_weights, (torch.uint8,))
    checks.dtype("uvm_weights", call.uvm_weights, (torch.uint8,))
    batch, features = check_lookup(call), call.weights_offsets.shape[0]
    for name, dtype in (("weights_tys", torch.uint8), ("weights_placements", torch.int32)):
        checks.dtype(name, getattr(call, name), (dtype,))
        checks.shape(name, getattr(call, name), (features,))
    dtypes = FLOAT_OUTPUTS | {2: torch.uint8}
    checks.one_of("output_dtype", call.output_dtype, dtypes)
    dtype = dtypes[call.output_dtype]
    extra = 4 * (dtype == torch.uint8)  # for a scale and a bias
    if call.pooling_mode == NO_POOLING:
        shape = (call.indices.shape[0], max_quantised_width(call) + extra)
    else:
        shape = (batch, call.total_D + 2 * extra * features)
    return call.dev_weights.new_empty(shape, dtype=dtype)


def max_quantised_width(call: Call) -> int:
    kinds = ("int2", "int4", "int8", "float8", "float16", "float32")
    return max(getattr(call, f"max_{kind}_D") or 0 for kind in kinds)


def _has_one_batch_size(*args: Any, **kwargs: Any) -> bool:
    call = schemas.bind(fbgemm.bounds_check_indices.default, args, kwargs)
    return uses_decomps_table() and call["B_offsets"] is None


def _repaired_offsets(offsets: Tensor, total: Size) -> tuple[Tensor, Tensor]:
    """Offsets that rise within the indices and end with them, and how many faults they had."""
    given = torch.constant_pad_nd(offsets[:-1], (0, 1), total)
    repaired = given.clamp(0, total).cummax(0).values
    starts = torch.cat([given[:1], repaired[1:]])[:-1]
    is_bad = (starts < 0) | (starts > given[1:]) | (given[1:] > total)
    return repaired, is_bad.sum() + (offsets[-1] != total)


class _WithoutFusedOptimizer(torch.autograd.Function):
    @staticmethod
    def forward(_ctx: Any, result: Tensor, _placeholder: Tensor) -> Tensor:
        return result.clone()

    @staticmethod
    def backward(_ctx: Any, *_grads: Any) -> Any:
        raise NotImplementedError(
            "SplitTableBatchedEmbeddingBagsCodegen runs its optimizer within the backward kernel, "
            "which no graph can hold: train a DenseTableBatchedEmbeddingBagsCodegen instead"
        )


def _has_host_tables(_placeholder: Any, weights: list[Tensor], *_args: Any, **_kw: Any) -> bool:
    return len(weights) == 3


# These write to their arguments, so they have no entry, and exist only with the wheel.
if hasattr(fbgemm, "bounds_check_indices"):

    @composite(
        "fbgemm.bounds_check_indices",
        when=_has_one_batch_size,
        replaces="it writes to its arguments, which hides it from every table",
    )
    def bounds_check_indices(*args: Any, **kwargs: Any) -> None:
        """Refuse bad offsets and indices, or repair them in place. -1 marks a pruned row."""
        call = current_call(args, kwargs)
        if call.B_offsets is not None:  # only the meta comes here
            return
        indices, offsets, total = call.indices, call.offsets, call.indices.shape[0]
        if call.weights is not None and not checks.guard_or_false(call.weights.numel() == 0):
            checks.shape("weights", call.weights, indices.shape)
        if call.bounds_check_mode == _FATAL:
            raise_if_any(offsets[-1] != total, "the last of offsets must be the number of indices")
        else:
            offsets, faults = _repaired_offsets(offsets, total)
        bags = bags_of(offsets, total, call.rows_per_table.shape[0])
        is_bad = bags.is_used & ((indices < -1) | (indices >= bags.of_feature(call.rows_per_table)))
        if call.bounds_check_mode == _FATAL:
            raise_if_any(is_bad, "indices out of range")
            return
        if call.bounds_check_mode == _WARNING:
            call.warning.copy_(faults + is_bad.sum())
        call.offsets.copy_(offsets)
        call.indices.masked_fill_(is_bad, 0)

    @composite(
        "fbgemm.split_embedding_codegen_lookup_sgd_function_pt2",
        "fbgemm.split_embedding_codegen_lookup_adagrad_function_pt2",
        "fbgemm.split_embedding_codegen_lookup_rowwise_adagrad_function_pt2",
        when=_has_host_tables,
        replaces="its forward on the CPU has no meta",
    )
    def split_lookup(*args: Any, **kwargs: Any) -> Tensor:
        """The forward pass alone, for tables on the CPU."""
        call = current_call(args, kwargs)
        require(call.aux_tensor[0] is None, "a batch size for each feature is not served")
        checks.one_of("output_dtype", call.output_dtype, FLOAT_OUTPUTS)
        call.dev_weights, call.weights_offsets = call.weights[0].detach(), call.weights[-1]
        if not _has_host_tables(None, call.weights):  # only the meta comes here
            call.weights_offsets = call.weights[3]
        if call.pooling_mode == NO_POOLING:
            _, is_present, places = weight_indices(call)
            result = torch.where(is_present, gather_flat(call.dev_weights, places), 0)
        else:
            tables = (call.dev_weights, call.weights_offsets, call.D_offsets, call.total_D)
            sizes = (call.max_D, call.hash_size_cumsum, call.total_hash_size_bits)
            bags = (call.indices, call.offsets, call.pooling_mode, call.indice_weights, None)
            result = fbgemm.dense_embedding_codegen_lookup_function(*tables, *sizes, *bags)
        result = result.to(FLOAT_OUTPUTS[call.output_dtype])
        return _WithoutFusedOptimizer.apply(result, call.placeholder_autograd_tensor)
