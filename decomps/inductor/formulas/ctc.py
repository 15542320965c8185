"""CTC with its recurrence in one compiled loop, where `while_loop` would go through Python.

Blanks and labels are kept apart, as the two rows of (batch, frames, 2, labels + 2): blanks need no
gather. Blank i is in column i, between the labels in columns i and i + 1. The first and the last
column hold no label.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from decomps.blocks.indexing import arange, floor_div, or_spare
from decomps.inductor.codegen.lowerings import ctc as lowered
from decomps.inductor.codegen.lowerings.common import realized
from decomps.ops.aten.nn import ctc
from decomps.ops.aten.nn.ctc import NEVER
from metas.checks import Size
from metas.ops.aten.ctc import Lengths


class _Emissions(NamedTuple):
    labels: Tensor
    """(batch, columns): the class in each column, or the spare one."""
    of_labels: Tensor
    """(batch, frames, columns): the log-probability of that class."""
    of_blank: Tensor
    """(batch, frames, 1): the log-probability of the blank."""


def _select(tensor: Tensor, dim: int, *indices: Tensor) -> Tensor:
    """Indexing in place of slices, which torch 2.11 cannot lower for a size from data."""
    return torch.ops.aten._unsafe_index(tensor, [*[None] * dim, *indices])


def _emissions(log_probs: Tensor, classes: Tensor, blank: int) -> _Emissions:
    frames, batch, count = log_probs.shape
    state = 2 * arange(classes.shape[1] // 2 + 2, classes) - 1
    is_label = (state >= 0) & (state < classes.shape[1])
    # No clamp: Inductor would inline it into the remainder that `classes` takes, and fail on that.
    labels = _select(classes, 1, torch.where(is_label, state, 0)).clamp(0, count)
    labels = realized(or_spare(labels, is_label, count))
    frame, item = arange(frames, labels)[:, None], arange(batch, labels)[:, None, None]
    place = realized(labels.clamp(max=count - 1))[:, None]
    of_labels = torch.ops.aten._unsafe_index(log_probs, [frame, item, place])
    of_labels = realized(torch.where(labels[:, None] < count, of_labels, NEVER))
    return _Emissions(labels, of_labels, realized(log_probs[..., blank].T)[..., None])


def _paths(emissions: _Emissions, waits: Tensor, first: Tensor, backwards: bool) -> Tensor:
    """The log-probability of each state in each frame, from one frame before the first.

    In the frames where `waits` is true, all paths are in the blank of the column `first`.
    """
    labels, of_labels, of_blank = emissions
    if backwards:
        of_labels, of_blank = of_labels.flip(1), of_blank.flip(1)
    start = realized(torch.where(arange(labels.shape[1], labels) == first, 0, NEVER).to(of_labels))
    earlier = (arange(of_labels.shape[1] + 1, labels) - 1).clamp(min=0)
    of_labels, of_blank = _select(of_labels, 1, earlier), _select(of_blank, 1, earlier)
    rows = torch.where(waits, start[:, None], of_blank), torch.where(waits, NEVER, of_labels)
    is_blank = (arange(2, labels) == 0)[:, None]
    history = torch.where(is_blank, rows[0][:, :, None], rows[1][:, :, None])
    ahead = (arange(labels.shape[1], labels) + 1).clamp(max=labels.shape[1] - 1)
    may_skip = labels != _select(labels, 1, ahead)
    return lowered.recurrence(history, realized(may_skip.to(of_labels)), backwards)


def _alpha(emissions: _Emissions) -> Tensor:
    frame = arange(emissions.of_labels.shape[1] + 1, emissions.labels)
    return _paths(
        emissions, (frame == 0)[:, None], torch.zeros_like(emissions.labels[:, :1]), False
    )


def _by_state(history: Tensor, states: Size) -> Tensor:
    state = arange(states, history)
    return _select(history, 2, state % 2, floor_div(state + 1, 2))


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
    alpha = _by_state(_alpha(_emissions(log_probs, classes, blank)), classes.shape[1])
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
    emissions = _emissions(log_probs, classes, blank)
    # Read backwards, a path waits in its last blank until its frames begin.
    waits = (length - arange(length + 1, classes))[:, None] >= frames[:, None, None]
    beta = _paths(emissions, waits, floor_div(states, 2)[:, None], True)[:, 1:].flip(1)
    paths = _alpha(emissions)[:, 1:] + beta + neg_log_likelihood[:, None, None, None]
    blank_share = (
        (paths[:, :, 0, 0 : paths.shape[3] - 1] - emissions.of_blank).exp().sum(-1, keepdim=True)
    )
    label_shares = realized((paths[:, :, 1] - emissions.of_labels).exp())
    is_blank = realized((arange(count + 1, classes) == blank).to(blank_share)) > 0
    posterior = lowered.add_to_classes(
        torch.where(is_blank, blank_share, 0), emissions.labels, label_shares
    )
    posterior = posterior[..., :-1].transpose(0, 1)
    return ctc.posterior_gradient(
        grad, log_probs, posterior, frames, neg_log_likelihood, zero_infinity
    )
