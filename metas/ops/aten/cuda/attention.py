"""Flash, efficient and cuDNN attention: one description of all their calls, and its checks."""

import dataclasses
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload

from metas import checks, schemas
from metas.checks import Size, require
from metas.outputs import empty_in_order, memory_order
from metas.registry import meta, validates

NO_MASK, CAUSAL_TOP_LEFT, CAUSAL_BOTTOM_RIGHT = range(3)
_SYNONYMS = {
    "attn_bias": "bias",
    "cu_seqlens_q": "cum_seq_q",
    "cu_seqlens_k": "cum_seq_k",
    "max_seqlen_q": "max_q",
    "max_seqlen_k": "max_k",
    "seqlen_k": "seqused_k",
    "grad_out_": "grad_out",
    "rng_state": "philox_seed",
    "unused": "philox_offset",
}
_TUNING_ARGUMENTS = ("num_splits", "num_splits_key", "shared_storage_dqdkdv")


@dataclasses.dataclass
class AttentionCall:
    """The arguments of any of the ops, under one set of names."""

    name: str
    query: Tensor
    key: Tensor
    value: Tensor
    dropout_p: float
    scale: float | None
    bias: Tensor | None = None
    alibi_slopes: Tensor | None = None
    is_causal: bool = False
    custom_mask_type: int = NO_MASK
    window_size: int | None = None
    window_size_left: int | None = None
    window_size_right: int | None = None
    cum_seq_q: Tensor | None = None
    cum_seq_k: Tensor | None = None
    max_q: Size | None = None
    max_k: Size | None = None
    seqused_k: Tensor | None = None
    block_table: Tensor | None = None
    compute_log_sumexp: bool = True
    return_debug_mask: bool = False
    grad_out: Any = None
    out: Any = None
    logsumexp: Any = None
    philox_seed: Any = None
    philox_offset: Any = None
    grad_input_mask: Any = (True,) * 4
    bias_requires_grad: bool = True
    unknown: tuple[str, ...] = ()
    """The arguments in use that a later release has added."""

    @classmethod
    def of(cls, op: OpOverload, named: Mapping[str, Any]) -> "AttentionCall":
        known = {field.name for field in dataclasses.fields(cls)}
        named = {_SYNONYMS.get(name, name): value for name, value in named.items()}
        others = {n: v for n, v in named.items() if n not in (*known, *_TUNING_ARGUMENTS)}
        unknown = tuple(n for n, v in others.items() if isinstance(v, Tensor) or v)
        return cls(op._opname, **{n: named[n] for n in known & named.keys()}, unknown=unknown)

    @classmethod
    def running(cls, *args: Any, **kwargs: Any) -> "AttentionCall":
        return cls.of(op := checks.current_op(), schemas.bind(op, args, kwargs))

    @property
    def kernel(self) -> str:
        return next(each for each in ("flash", "efficient", "cudnn") if each in self.name)

    @property
    def is_packed(self) -> bool:
        """Whether the sequences lie end to end, each of its own length."""
        return self.cum_seq_q is not None and not self.name.startswith("_scaled")

    @property
    def has_heads_first(self) -> bool:
        return self.name.startswith(("_scaled", "_cudnn")) and not self.is_packed

    def heads_first(self, tensor: Tensor) -> Tensor:
        """As (batch, heads, length, width). Packed sequences become one long sequence."""
        tensor = tensor[None] if tensor.ndim == 3 else tensor
        return tensor if self.has_heads_first else tensor.transpose(1, 2)

    @property
    def output_shape(self) -> tuple[Size, ...]:
        return *self.query.shape[:-1], self.value.shape[-1]

    @property
    def logsumexp_shape(self) -> tuple[Size, ...]:
        batch, heads, queries, _ = self.heads_first(self.query).shape
        if self.kernel != "efficient":
            last = (1,) if self.kernel == "cudnn" else ()
            return (heads, queries) if self.is_packed else (batch, heads, queries, *last)
        if self.cum_seq_q is not None and self.max_q is not None:
            batch, queries = self.cum_seq_q.shape[0] - 1, self.max_q
        is_padded = not (torch.version.hip and torch.cuda.is_available())
        queries = (queries + 31) // 32 * 32 if is_padded else queries
        return batch, heads, queries if self.compute_log_sumexp else 0


def _check_lengths(call: AttentionCall, batch: Size) -> None:
    if call.is_packed:
        assert call.cum_seq_q is not None
        checks.rank("cum_seq_q", call.cum_seq_q, 1)
        require(batch == 1, "packed sequences must have a batch of 1")
        require(call.max_q is not None, "packed sequences need their longest length")
        require(call.cum_seq_k is not None or call.block_table is not None, "cum_seq_k is missing")
        batch = call.cum_seq_q.shape[0] - 1
        require(batch >= 0, "cum_seq_q must not be empty")
    for name, size in {"cum_seq_q": batch + 1, "cum_seq_k": batch + 1, "seqused_k": batch}.items():
        if call.is_packed and (tensor := getattr(call, name)) is not None:
            checks.shape(name, tensor, (size,))
            checks.dtype(name, tensor, (torch.int32,))
    if call.block_table is not None:
        checks.shape("block_table", call.block_table, (batch, call.block_table.shape[-1]))
        checks.dtype("block_table", call.block_table, (torch.int32,))
    if call.alibi_slopes is not None:
        heads = call.heads_first(call.query).shape[1]
        checks.shape("alibi_slopes", call.alibi_slopes, (batch, heads)[-call.alibi_slopes.ndim :])


def _check_gradient(call: AttentionCall) -> None:
    checks.same_dtype(query=call.query, grad_out=call.grad_out, out=call.out)
    checks.shape("grad_out", call.grad_out, call.output_shape)
    checks.shape("out", call.out, call.output_shape)
    checks.dtype("logsumexp", call.logsumexp, (torch.float32, call.query.dtype))
    # Context parallelism passes a log-sum-exp that it computed itself, with or without the padding.
    wanted, got = call.logsumexp_shape, call.logsumexp.shape
    if call.kernel == "efficient":
        checks.shape("logsumexp", call.logsumexp, (*wanted[:2], got[-1]))
        queries = call.max_q if call.is_packed else call.heads_first(call.query).shape[2]
        is_short = isinstance(got[-1], int) and checks.guard_or_false(got[-1] < queries)  # type: ignore[operator]
        require(not is_short, "logsumexp must hold a value for each query")
    else:
        checks.shape("logsumexp", call.logsumexp, wanted[:3] if len(got) == 3 else wanted)


@validates("aten._scaled_dot_product_flash_attention.default")
@validates("aten._scaled_dot_product_flash_attention_backward")
@validates("aten._scaled_dot_product_efficient_attention")
@validates("aten._scaled_dot_product_efficient_attention_backward")
@validates("aten._scaled_dot_product_cudnn_attention")
@validates("aten._scaled_dot_product_cudnn_attention_backward")
@validates("aten._flash_attention_forward.default", "aten._flash_attention_backward")
@validates("aten._efficient_attention_forward", "aten._efficient_attention_backward")
@validates("aten._cudnn_attention_forward", "aten._cudnn_attention_backward")
def check_arguments(arguments: SimpleNamespace) -> None:
    call = AttentionCall.of(checks.current_op(), vars(arguments))
    if call.query.is_nested:
        return
    checks.kernel_dtype("query", call.query)
    checks.same_dtype(query=call.query, key=call.key, value=call.value)
    rank = 3 if call.is_packed and call.kernel != "efficient" else 4
    checks.rank("query", call.query, rank)
    for name in ("key", "value"):
        checks.rank(name, getattr(call, name), rank if call.block_table is None else 4)
    query, key, value = map(call.heads_first, (call.query, call.key, call.value))
    batch, heads, queries, width = query.shape
    pages = batch if call.block_table is None else key.shape[0]
    checks.shape("key, with heads first,", key, (pages, *key.shape[1:3], width))
    wanted = (pages, value.shape[1], key.shape[2], value.shape[3])
    checks.shape("value, with heads first,", value, key.shape if call.kernel == "flash" else wanted)
    for kv_heads in (key.shape[1], value.shape[1]):
        text = "the heads of key and value ({}) must divide those of query ({})"
        require(kv_heads > 0 and heads % kv_heads == 0, text, kv_heads, heads)
    require(0 <= call.dropout_p <= 1, "dropout_p must be in [0, 1], got {}", call.dropout_p)
    checks.one_of("custom_mask_type", call.custom_mask_type, range(3))
    if call.bias is not None and not call.is_packed:
        checks.dtype("bias", call.bias, (call.query.dtype, torch.float32))
        checks.expands_to("bias", call.bias, (batch, heads, queries, key.shape[2]))
    _check_lengths(call, batch)
    if call.grad_out is not None:
        _check_gradient(call)


@meta("aten._cudnn_attention_forward")
def cudnn_attention(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    call = AttentionCall.running(*args, **kwargs)
    query = call.query
    output = empty_in_order(query, call.output_shape, memory_order(query))
    logsumexp = query.new_empty(call.logsumexp_shape, dtype=torch.float32)
    seeds = (query.new_empty((), dtype=torch.int64) for _ in range(2))
    return output, logsumexp, call.cum_seq_q, call.cum_seq_k, call.max_q, call.max_k, *seeds, None


@meta("aten._cudnn_attention_backward")
def cudnn_attention_backward(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    call = AttentionCall.running(*args, **kwargs)
    return tuple(map(torch.empty_like, (call.query, call.key, call.value)))


@meta("aten._efficient_attention_backward", replaces="does not fit the op's schema")
def efficient_attention_backward(*args: Any, **kwargs: Any) -> tuple[Tensor | None, ...]:
    call = AttentionCall.running(*args, **kwargs)
    query, grad_bias = call.query, None
    grads = [t.new_empty(t.shape) for t in (query, call.key, call.value)]
    if kwargs.get("shared_storage_dqdkdv"):
        checks.shape("key", call.key, query.shape)
        grads = list(query.new_empty(*query.shape[:2], 3, *query.shape[2:]).unbind(2))
    if call.bias is not None and call.bias_requires_grad:
        *others, keys = call.bias.shape
        grad_bias = call.bias.new_empty(*others, (keys + 15) // 16 * 16).narrow(-1, 0, keys)
    return *grads, grad_bias
