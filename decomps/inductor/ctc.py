"""CTC with its recurrence in one compiled loop, where `while_loop` would go through Python.

Blanks and labels are kept apart, as the two rows of (batch, frames, 2, labels + 2): blanks need no
gather. Blank i is in column i, between the labels in columns i and i + 1. The first and the last
column hold no label.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sympy
import torch
from torch import Tensor
from torch._inductor.lowering import register_lowering
from torch._inductor.virtualized import ops

from decomps.blocks.indexing import arange, floor_div, or_spare
from decomps.inductor.rows import define, lower_realized, realized
from decomps.inductor.scatters import ByBatch, InOrderByBatch, scatter_into
from decomps.inductor.series import log_add_exp
from decomps.ops.aten.nn import ctc
from decomps.ops.aten.nn.ctc import NEVER
from metas.checks import Size
from metas.ops.aten.ctc import Lengths

_BLANKS, _LABELS = sympy.S.Zero, sympy.S.One
_advance = define(
    "advance(Tensor history, Tensor skipping, bool backwards) -> Tensor", lambda h, *_: h.shape
)
_collect = define(
    "collect(Tensor target, Tensor classes, Tensor shares) -> Tensor", lambda t, *_: t.shape
)


@register_lowering(_advance, type_promotion_kind=None)
def _lower_advance(history: Any, skipping: Any, backwards: bool) -> Any:
    """Add to each frame the paths from the one before it.

    Those that reach a blank, from itself or from the label behind it, are also those that reach
    the label ahead, if they may skip. So a step takes two sums of two terms.
    """
    history, dtype = lower_realized(history), history.get_dtype()
    load, load_skipping = history.make_loader(), skipping.make_loader()

    def additions(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        b, t, i = at
        behind, ahead = (i + 1, i) if backwards else (i, i + 1)
        blank = load([b, t, _BLANKS, i])
        to_blank = log_add_exp(blank, load([b, t, _LABELS, behind]), dtype)
        may_skip = ops.gt(load_skipping([b, i]), ops.constant(0, dtype))
        entering = ops.where(may_skip, to_blank, blank)
        to_label = log_add_exp(load([b, t, _LABELS, ahead]), entering, dtype)
        return [([b, t + 1, _BLANKS, i], to_blank), ([b, t + 1, _LABELS, ahead], to_label)]

    batch, frames, _, columns = history.get_size()
    return scatter_into(history, [batch, frames - 1, columns - 1], additions, InOrderByBatch)


@register_lowering(_collect, type_promotion_kind=None)
def _lower_collect(target: Any, classes: Any, shares: Any) -> Any:
    """Add the (batch, frames, columns) `shares` to the classes of their labels."""
    count, load_class, load = target.get_size()[2], classes.make_loader(), shares.make_loader()

    def additions(at: Sequence[Any]) -> list[tuple[Any, Any]]:
        b, t, s = at
        place = ops.indirect_indexing(load_class([b, s]), count, check=False, wrap_neg=False)
        return [([b, t, place], load(at))]

    return scatter_into(lower_realized(target), shares.get_size(), additions, ByBatch)


class _Emitted(NamedTuple):
    labels: Tensor
    """(batch, columns): the class in each column, or the spare one."""
    spoken: Tensor
    """(batch, frames, columns): the log-probability of that class."""
    silent: Tensor
    """(batch, frames, 1): that of the blank."""


def _taken(tensor: Tensor, dim: int, *indices: Tensor) -> Tensor:
    """In place of slices, which torch 2.11 cannot lower for a size from data."""
    return torch.ops.aten._unsafe_index(tensor, [*[None] * dim, *indices])


def _emitted(log_probs: Tensor, classes: Tensor, blank: int) -> _Emitted:
    frames, batch, count = log_probs.shape
    state = 2 * arange(classes.shape[1] // 2 + 2, classes) - 1
    is_label = (state >= 0) & (state < classes.shape[1])
    # No clamp: Inductor would inline it into the remainder that `classes` takes, and fail on that.
    labels = _taken(classes, 1, torch.where(is_label, state, 0)).clamp(0, count)
    labels = realized(or_spare(labels, is_label, count))
    frame, item = arange(frames, labels)[:, None], arange(batch, labels)[:, None, None]
    place = realized(labels.clamp(max=count - 1))[:, None]
    spoken = torch.ops.aten._unsafe_index(log_probs, [frame, item, place])
    spoken = realized(torch.where(labels[:, None] < count, spoken, NEVER))
    return _Emitted(labels, spoken, realized(log_probs[..., blank].T)[..., None])


def _paths(emitted: _Emitted, waits: Tensor, first: Tensor, backwards: bool) -> Tensor:
    """The history of all paths, from a frame before the first. While `waits`, they are in the blank
    `first`."""
    labels, spoken, silent = emitted
    if backwards:
        spoken, silent = spoken.flip(1), silent.flip(1)
    start = realized(torch.where(arange(labels.shape[1], labels) == first, 0, NEVER).to(spoken))
    earlier = (arange(spoken.shape[1] + 1, labels) - 1).clamp(min=0)
    spoken, silent = _taken(spoken, 1, earlier), _taken(silent, 1, earlier)
    rows = torch.where(waits, start[:, None], silent), torch.where(waits, NEVER, spoken)
    is_blank = (arange(2, labels) == 0)[:, None]
    history = torch.where(is_blank, rows[0][:, :, None], rows[1][:, :, None])
    ahead = (arange(labels.shape[1], labels) + 1).clamp(max=labels.shape[1] - 1)
    may_skip = labels != _taken(labels, 1, ahead)
    return _advance(history, realized(may_skip.to(spoken)), backwards)


def _alpha(emitted: _Emitted) -> Tensor:
    frame = arange(emitted.spoken.shape[1] + 1, emitted.labels)
    return _paths(emitted, (frame == 0)[:, None], torch.zeros_like(emitted.labels[:, :1]), False)


def _by_state(history: Tensor, states: Size) -> Tensor:
    state = arange(states, history)
    return _taken(history, 2, state % 2, floor_div(state + 1, 2))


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
    classes, frames, states = ctc.ctc_states(log_probs, targets, *lengths, blank)
    alpha = _by_state(_alpha(_emitted(log_probs, classes, blank)), classes.shape[1])
    last = frames.clamp(0, log_probs.shape[0])[:, None, None].expand(-1, 1, classes.shape[1])
    loss = ctc.loss_from_alpha(alpha.gather(1, last)[:, 0], states.clamp(1, classes.shape[1]))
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
    classes, frames, states = ctc.ctc_states(log_probs, targets, *lengths, blank)
    length, _, count = log_probs.shape
    emitted = _emitted(log_probs, classes, blank)
    # Read backwards, a path waits in its last blank until its frames begin.
    waits = (length - arange(length + 1, classes))[:, None] >= frames[:, None, None]
    beta = _paths(emitted, waits, floor_div(states, 2)[:, None], True)[:, 1:].flip(1)
    paths = _alpha(emitted)[:, 1:] + beta + neg_log_likelihood[:, None, None, None]
    silence = (paths[:, :, 0, 0 : paths.shape[3] - 1] - emitted.silent).exp().sum(-1, keepdim=True)
    speech = realized((paths[:, :, 1] - emitted.spoken).exp())
    is_blank = realized((arange(count + 1, classes) == blank).to(silence)) > 0
    posterior = _collect(torch.where(is_blank, silence, 0), emitted.labels, speech)
    posterior = posterior[..., :-1].transpose(0, 1)
    return ctc.posterior_gradient(
        grad, log_probs, posterior, frames, neg_log_likelihood, zero_infinity
    )
