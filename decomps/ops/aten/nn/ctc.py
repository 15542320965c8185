"""Connectionist temporal classification (Graves et al., 2006).

A target of n labels has 2 n + 1 states: its labels, with a blank before, between and after them.
alpha[t, s] is the log-probability of all paths that are in state s at frame t.
"""

import math

import torch
from torch import Tensor

from decomps.blocks.data_dependent import outside, raise_if_any, read_size, require_in_range
from decomps.blocks.indexing import arange, or_spare, pad, reduce_into, take, take_rows
from decomps.blocks.loops import decline_unless_loopable, recurrence
from decomps.core.entry import decline_if_tracing_real_tensors
from decomps.core.registry import decomposition
from metas.ops.aten.ctc import Lengths, as_tensor

NEVER = -math.inf


def ctc_states(
    log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths, blank: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each state's class (the spare slot past a target's end), and the frame and state counts."""
    frames, labels = as_tensor(input_lengths, log_probs), as_tensor(target_lengths, log_probs)
    targets = targets.to(log_probs.device, torch.int64)
    require_in_range("input_lengths", frames, log_probs.shape[0] + 1)
    require_in_range("target_lengths", labels, targets.shape[-1] + 1)
    if not isinstance(target_lengths, Tensor):
        longest = max(target_lengths)
    else:
        longest = targets.shape[1] if targets.ndim == 2 else read_size(labels.amax())
    if targets.ndim == 1:
        raise_if_any(labels.sum() != targets.shape[0], "target_lengths must add up to the targets")
        starts = labels.cumsum(0) - labels
    else:
        starts = arange(targets.shape[0], targets) * targets.shape[1]

    state, classes = arange(2 * longest + 1, targets), log_probs.shape[2]
    exists = state <= 2 * labels[:, None]
    position = starts[:, None] + torch.div(state, 2, rounding_mode="floor")
    position = or_spare(position, exists & (state % 2 == 1), targets.numel())
    state_classes = take_rows(targets.flatten(), position, fill=blank)
    raise_if_any(outside(state_classes, classes), "targets out of range")
    return or_spare(state_classes, exists, classes), frames, 2 * labels + 1


def _log_sum_exp(*terms: Tensor) -> Tensor:
    peak = terms[0]
    for term in terms[1:]:
        peak = torch.maximum(peak, term)
    peak = torch.where(peak == NEVER, 0, peak)
    first, *rest = ((term - peak).exp() for term in terms)
    return sum(rest, first).log() + peak


def _earlier(values: Tensor, states: int, fill: float) -> Tensor:
    return pad(values, -1, states, 0, fill)[..., :-states]


def _advance(alpha: Tensor, emissions: Tensor, skips: Tensor) -> Tensor:
    """A path stays, moves on one state, or skips the blank between two different labels."""
    skipping = torch.where(skips, _earlier(alpha, 2, NEVER), NEVER)
    return _log_sum_exp(alpha, _earlier(alpha, 1, NEVER), skipping) + emissions


def _start(like: Tensor) -> Tensor:
    """Before the first frame, every path is in state 0."""
    return torch.zeros_like(like).masked_fill(arange(like.shape[-1], like) > 0, NEVER)


def may_skip(classes: Tensor) -> Tensor:
    is_label = arange(classes.shape[1], classes) % 2 == 1
    return is_label & (classes != _earlier(classes, 2, -1))


def _alphas(emissions: Tensor, classes: Tensor) -> Tensor:
    return recurrence(_advance, _start(emissions[0]), emissions, (may_skip(classes),))


def loss_from_alpha(final_alpha: Tensor, states: Tensor) -> Tensor:
    final = pad(final_alpha, 1, 1, 0, NEVER)
    return -_log_sum_exp(*(final.gather(1, (states - back)[:, None]).squeeze(1) for back in (0, 1)))


def used_states(alpha: Tensor, states: Tensor, target_lengths: Lengths) -> Tensor:
    """The kernel's alpha ends with the longest target, and not with its padding."""
    if isinstance(target_lengths, Tensor):
        return alpha.index_select(2, arange(read_size(states.amax()), alpha))
    return alpha


def posterior_gradient(
    grad: Tensor,
    log_probs: Tensor,
    posterior: Tensor,
    frames: Tensor,
    loss: Tensor,
    zero_infinity: bool,
) -> Tensor:
    # The kernel subtracts infinities for every class of an impossible target or a zero probability.
    is_undefined = ~loss[:, None].isfinite() | (log_probs == NEVER)
    gradient = torch.where(is_undefined, math.nan, log_probs.exp() - posterior) * grad[:, None]
    is_valid_frame = arange(log_probs.shape[0], frames)[:, None] < frames
    if zero_infinity:
        is_valid_frame = is_valid_frame & (loss != math.inf)
    return torch.where(is_valid_frame[..., None], gradient, 0)


@decomposition("aten._ctc_loss")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    zero_infinity: bool = False,
) -> tuple[Tensor, Tensor]:
    """-log of the probability of ending in one of the last two states.

    `zero_infinity` leaves this loss infinite; it acts on the gradient only.
    """
    decline_unless_loopable(log_probs.shape[0])
    classes, frames, states = ctc_states(log_probs, targets, input_lengths, target_lengths, blank)
    alpha = _alphas(take(log_probs, 2, classes[None], NEVER), classes)
    history = torch.cat([_start(alpha[:1]), alpha])
    loss = loss_from_alpha(take(history, 0, frames[None])[0], states)
    return loss, used_states(alpha, states, target_lengths).transpose(0, 1)


@decomposition("aten._ctc_loss_backward")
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
    """Each class's probability less its posterior: like the kernel, this assumes a log-softmax.

    beta is the alpha of the problem read backwards, so one loop finds both. `log_alpha` goes
    unused: its size depends on data, and this way a graph with padded targets has no such size.
    """
    if targets.ndim == 1 and isinstance(target_lengths, Tensor):
        decline_if_tracing_real_tensors()
    decline_unless_loopable(log_probs.shape[0])
    classes, frames, states = ctc_states(log_probs, targets, input_lengths, target_lengths, blank)
    length, batch, class_count = log_probs.shape
    frame, state = arange(length, classes)[:, None], arange(classes.shape[1], classes)
    is_valid_frame = frame < frames
    reversed_frame = or_spare(frames - 1 - frame, is_valid_frame, length)
    reversed_state = or_spare(states[:, None] - 1 - state, state < states[:, None], state.shape[0])

    def reverse(values: Tensor) -> Tensor:
        return take(take(values, 0, reversed_frame, NEVER), 2, reversed_state[None], NEVER)

    emissions = take(log_probs, 2, classes[None], NEVER)
    both = _alphas(
        torch.cat([emissions, reverse(emissions)], 1),
        torch.cat([classes, take(classes, 1, reversed_state)]),
    )
    paths = both[:, :batch] + reverse(both[:, batch:])
    loss = neg_log_likelihood[:, None]
    posterior = reduce_into(class_count, 2, classes[None], (paths + loss - emissions).exp())
    return posterior_gradient(grad, log_probs, posterior, frames, neg_log_likelihood, zero_infinity)
