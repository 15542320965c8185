"""CTC with its recurrence in one compiled loop, where `while_loop` would go through Python."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor.lowering import register_lowering
from torch._inductor.virtualized import ops

from decomps.aten.nn import ctc
from decomps.aten.nn.ctc import NEVER
from decomps.blocks.indexing import arange, pad
from decomps.inductor.rows import define, lower_realized, realized
from decomps.inductor.scatters import ByBatch, InOrderByBatch, scatter_into
from metas.aten.ctc import Lengths

_advance = define("advance(Tensor history, Tensor skipping) -> Tensor", lambda h, _: h.shape)
_collect = define(
    "collect(Tensor target, Tensor classes, Tensor shares) -> Tensor", lambda t, *_: t.shape
)


@register_lowering(_advance, type_promotion_kind=None)
def _lower_advance(history: Any, skipping: Any) -> Any:
    """Add to each frame of (batch, 1 + frames, 2 + states) the paths from the frame before.

    Every step reads places that are no later in any dimension, so any nesting of the loops will do.
    """
    history, dtype = lower_realized(history), history.get_dtype()
    load, load_skipping = history.make_loader(), skipping.make_loader()

    def additions(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        b, t, s = at
        terms = load([b, t, s + 2]), load([b, t, s + 1]), load([b, t, s]) + load_skipping([b, s])
        low, high = ops.minimum(terms[0], terms[1]), ops.maximum(terms[0], terms[1])
        middle, peak = ops.minimum(high, terms[2]), ops.maximum(high, terms[2])
        zero, one, never = (ops.constant(value, dtype) for value in (0, 1, NEVER))
        shift = ops.where(ops.eq(peak, never), zero, peak)
        total = one + ops.exp(low - shift) + ops.exp(middle - shift)
        return [([b, t + 1, s + 2], ops.log(total) + peak)]

    batch, frames, states = history.get_size()
    return scatter_into(history, [batch, frames - 1, states - 2], additions, InOrderByBatch)


@register_lowering(_collect, type_promotion_kind=None)
def _lower_collect(target: Any, classes: Any, shares: Any) -> Any:
    """Add the (batch, frames, states) `shares` to the classes of their states."""
    count, load_class, load = target.get_size()[2], classes.make_loader(), shares.make_loader()

    def additions(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        b, t, s = at
        place = ops.indirect_indexing(load_class([b, s]), count, check=False, wrap_neg=False)
        return [([b, t, place], load(at))]

    return scatter_into(lower_realized(target), shares.get_size(), additions, ByBatch)


def _emitted(log_probs: Tensor, frame: Tensor, classes: Tensor) -> Tensor:
    """The log-probability of each state's class, as (batch, frames, states)."""
    frames, batch, count = log_probs.shape
    frame, item = frame.clamp(0, frames - 1)[:, None], arange(batch, classes)[:, None, None]
    place = realized(classes.clamp(0, count - 1))[:, None]
    return torch.ops.aten._unsafe_index(log_probs, [frame, item, place])


def _certainly(holds: Tensor, like: Tensor) -> Tensor:
    return like.new_full((), NEVER).masked_fill(holds, 0)


def _paths(log_probs: Tensor, frame: Tensor, classes: Tensor, waits: Tensor, first: Any) -> Tensor:
    """The history of all paths, which stay in the state `first` while `waits`.

    `frame` orders the frames, after one in which every path waits. A state past a target's end
    holds a value without meaning, which reaches no state that exists.
    """
    state = arange(classes.shape[1] + 2, classes) - 2
    emitted = _emitted(log_probs, frame, pad(classes, 1, 2, 0))
    history = torch.where(waits | (state < 0), _certainly(state == first, emitted), emitted)
    history = _advance(history, realized(_certainly(ctc.may_skip(classes), emitted)))
    return history[..., 2 : history.shape[2]]  # torch 2.11 needs the end of a size from data


def _alpha(log_probs: Tensor, classes: Tensor) -> Tensor:
    frame = arange(log_probs.shape[0] + 1, classes) - 1
    return _paths(log_probs, frame, classes, (frame < 0)[:, None], 0)


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    """-log of the probability of ending in one of the last two states."""
    lengths = (input_lengths, target_lengths)
    classes, frames, states = ctc.states_of(log_probs, targets, *lengths, blank)
    alpha = _alpha(log_probs, classes)
    last = frames.clamp(0, log_probs.shape[0])[:, None, None].expand(-1, 1, classes.shape[1])
    loss = ctc.loss_of(alpha.gather(1, last)[:, 0], states.clamp(1, classes.shape[1]))
    return loss, ctc.used_states(alpha[:, 1:], states, target_lengths)


def ctc_loss_backward(
    grad: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    neg_log_likelihood: Tensor,
    log_alpha: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    """As the portable formula. Its alpha is the forward's, which the partitioner computes once."""
    lengths = (input_lengths, target_lengths)
    classes, frames, states = ctc.states_of(log_probs, targets, *lengths, blank)
    length, batch, count = log_probs.shape
    alpha = _alpha(log_probs, classes)[:, 1:]
    # Read backwards, a path waits in its last state until its frames begin.
    frame = length - arange(length + 1, classes)
    waits, first = frame[:, None] >= frames[:, None, None], classes.shape[1] - states[:, None, None]
    beta = _paths(log_probs, frame, classes.flip(1), waits, first)[:, 1:].flip(1, 2)
    emitted = _emitted(log_probs, arange(length, classes), classes)
    shares = (alpha + beta + neg_log_likelihood[:, None, None] - emitted).exp()
    zeros = log_probs.new_zeros((batch, length, count + 1))
    posterior = _collect(zeros, realized(classes.clamp(0, count)), shares)[..., :-1].transpose(0, 1)
    return ctc.gradient_of(grad, log_probs, posterior, frames, neg_log_likelihood, zero_infinity)
