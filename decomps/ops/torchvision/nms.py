"""Non-maximum suppression. Boxes are in the order of their scores throughout."""

import struct

import torch
from torch import Tensor

from decomps.blocks import loops
from decomps.blocks.indexing import arange, floor_div, pad, scalar
from decomps.blocks.loops import State
from decomps.blocks.selecting import true_positions
from decomps.core.entry import current_options
from decomps.core.registry import decomposition
from metas.outputs import on_cpu

_BLOCK = 256


def _float32_at_most(number: float) -> float:
    """`number` rounded down: a float32 exceeds the result exactly when it exceeds `number`."""
    largest = torch.finfo(torch.float32).max
    packed = struct.pack("f", min(max(number, -largest), largest))
    (nearest,), (bits,) = struct.unpack("f", packed), struct.unpack("i", packed)
    if not nearest > number:
        return nearest
    return struct.unpack("f", struct.pack("i", bits + (-1 if nearest > 0 else 1)))[0]


def _suppresses(boxes: Tensor, chosen: Tensor, threshold: float) -> Tensor:
    """Whether each chosen box, if it is kept, suppresses each of all the boxes."""
    own, other = boxes.index_select(0, chosen)[..., None].unbind(1), boxes.unbind(1)
    width, height = (
        (own[axis + 2].minimum(other[axis + 2]) - own[axis].maximum(other[axis])).clamp(min=0)
        for axis in (0, 1)
    )
    areas = [(right - left) * (bottom - top) for left, top, right, bottom in (own, other)]
    shared = width * height
    is_later = chosen[:, None] < arange(boxes.shape[0], boxes)
    return is_later & (shared / (areas[0] + areas[1] - shared) > threshold)


def _survivors_by_blocks(boxes: Tensor, alive: Tensor, threshold: float) -> Tensor:
    """A block of boxes is settled within itself, and then its survivors suppress the later ones.

    Within a block, a guess at the survivors is improved to a fixed point. Each round settles at
    least one more box, and most often all but a few.
    """

    def unsuppressed(alive: Tensor, kept: Tensor, suppresses: Tensor) -> Tensor:
        return alive & ~(suppresses & kept[:, None]).any(0)

    def settle(block: Tensor, alive: Tensor, boxes: Tensor) -> State:
        chosen = block * _BLOCK + arange(_BLOCK, boxes)
        suppresses, own = _suppresses(boxes, chosen, threshold), alive.index_select(0, chosen)
        kept, _ = loops.while_loop(
            lambda kept, before, *_: (kept != before).any(),
            lambda kept, _, own, within: (unsuppressed(own, kept, within), kept),
            (own, ~own),
            (own, suppresses.index_select(1, chosen)),
        )
        return (unsuppressed(alive, kept, suppresses),)

    count = boxes.shape[0]
    boxes, alive = (pad(tensor, 0, 0, _BLOCK) for tensor in (boxes, alive))
    blocks = floor_div(scalar(count + _BLOCK - 1, boxes, torch.int64), _BLOCK)
    return loops.for_loop(blocks, settle, (alive,), (boxes,))[0][:count]


def _survivors_one_by_one(boxes: Tensor, alive: Tensor, threshold: float) -> Tensor:
    """This is unrolled, so a step is as few ops as can be: flags are 0 or 1."""
    suppresses = _suppresses(boxes, arange(boxes.shape[0], boxes), threshold).float()
    is_gone = (~alive).float()
    for box in range(boxes.shape[0] - 1):
        is_gone = is_gone.maximum(suppresses[box] - is_gone[box : box + 1])
    return is_gone == 0


@decomposition("torchvision.nms")
def nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The boxes whose intersection over union with no better, kept box exceeds the threshold.

    They are listed by falling score. Among equal scores the first is the better, and NaN is best.
    """
    loops.decline_unless_loopable(dets.shape[0])
    if dets.dtype == torch.float32 and on_cpu(dets):  # that kernel compares in float64
        iou_threshold = _float32_at_most(iou_threshold)
    count = dets.shape[0]
    if not loops.may_loop() and not isinstance(count, int):
        # Boxes that are never alive fill up to the bound, as IREE cannot sort a dynamic number.
        filled = arange(loops.max_steps(count) or int(count), dets).clamp(max=count)
        dets, scores = (pad(t, 0, 0, 1).index_select(0, filled) for t in (dets, scores))
    order = scores.sort(stable=True, descending=True)[1]
    survivors = _survivors_by_blocks if loops.may_loop() else _survivors_one_by_one
    is_kept = survivors(dets.index_select(0, order), order < count, iou_threshold)
    # IREE can get an unbacked size only from `nonzero`, which other traces have to opt in to.
    has_target = current_options().target is not None
    return order.index_select(0, is_kept.nonzero()[:, 0] if has_target else true_positions(is_kept))
