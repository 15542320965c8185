"""Non-maximum suppression."""

import torch
from torch import Tensor

from metas import checks
from metas.outputs import on_cpu, unbacked_size
from metas.registry import meta


@meta("torchvision.nms", replaces="gives the number of kept boxes no bound")
def nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    checks.rank("dets", dets, 2)
    checks.shape("dets", dets, (dets.shape[0], 4))
    checks.shape("scores", scores, dets.shape[:1])
    checks.same_device(dets=dets, scores=scores)
    checks.kernel_dtype("dets", dets, checks.FULL_FLOATS if on_cpu(dets) else checks.FLOATS)
    if on_cpu(dets):
        checks.same_dtype(dets=dets, scores=scores)
    most = checks.upper_bound(dets.shape[0])
    kept = 0 if most == 0 else unbacked_size("the number of kept boxes")
    if most is not None and not isinstance(kept, int):
        checks.require(kept <= most, "at most {} boxes can be kept", most)
    return dets.new_empty(kept, dtype=torch.int64)
