"""Export torchvision's Mask R-CNN or Faster R-CNN, and run it on ONNX Runtime.

Four of torchvision's functions branch or loop on the number of boxes, which `torch.export` cannot
know. `export` swaps them for forms that do not.
"""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any
from unittest import mock

import torch
import torchvision
from torch import Tensor, nn
from torch.export import ExportedProgram
from torchvision.models import detection

import decomps


def batched_nms(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Tensor:
    """Each class moves to a region of its own. The coordinates must not be negative."""
    spacing = nn.functional.pad(boxes.flatten(), (0, 1)).max() + 1
    return torchvision.ops.nms(boxes + (classes * spacing)[:, None], scores, threshold)


def decode(coder: Any, codes: Tensor, boxes: Sequence[Tensor]) -> Tensor:
    return coder.decode_single(codes, torch.cat(list(boxes))).unflatten(1, (codes.shape[1] // 4, 4))


def pool_levels(
    pooler: Any, maps: Mapping[str, Tensor], boxes: list[Tensor], sizes: Sequence[Sequence[int]]
) -> Tensor:
    """Each box is pooled from the level of the pyramid that suits its area."""
    levels = [level for name, level in maps.items() if name in pooler.featmap_names]
    height = max(size[0] for size in sizes)
    octaves = [round(math.log2(height / level.shape[2])) for level in levels]
    choice = torchvision.ops.poolers.LevelMapper(
        octaves[0], octaves[-1], pooler.canonical_scale, pooler.canonical_level
    )(boxes)
    rois = torch.cat([nn.functional.pad(each, (1, 0), value=i) for i, each in enumerate(boxes)])
    pooled = levels[0].new_zeros(rois.shape[0], levels[0].shape[1], *pooler.output_size)
    for i, (level, octave) in enumerate(zip(levels, octaves, strict=True)):
        own = (choice == i).nonzero()[:, 0]
        options = (pooler.output_size, 2.0**-octave, pooler.sampling_ratio)
        pooled = pooled.index_put((own,), torchvision.ops.roi_align(level, rois[own], *options))
    return pooled


def paste_masks(masks: Tensor, boxes: Tensor, size: Sequence[int], padding: int = 1) -> Tensor:
    """Resizing a mask into its box is linear, and so one matrix for each axis."""
    masks, growth = detection.roi_heads.expand_masks(masks, padding)
    corners = detection.roi_heads.expand_boxes(boxes, growth).long()
    cells = torch.arange(masks.shape[-1], device=masks.device)

    def matrix(first: Tensor, last: Tensor, pixels: int) -> Tensor:
        pixel = torch.arange(pixels, device=masks.device) - first[:, None]
        extent = (last - first + 1)[:, None]
        at = ((pixel + 0.5) * len(cells) / extent.clamp(min=1) - 0.5).clamp(0, len(cells) - 1)
        is_inside = (pixel >= 0) & (pixel < extent)
        return (1 - (at[..., None] - cells).abs()).clamp(min=0) * is_inside[..., None]

    left, top, right, bottom = corners.unbind(1)
    rows, columns = matrix(top, bottom, size[0]), matrix(left, right, size[1])
    return rows.bmm(masks[:, 0]).bmm(columns.mT)[:, None]


def export(model: nn.Module, images: list[Tensor]) -> ExportedProgram:
    """For images of these sizes. The number of detections is free."""
    swaps = [
        (torchvision.ops.boxes, "batched_nms", batched_nms),
        (detection._utils.BoxCoder, "decode", decode),
        (torchvision.ops.MultiScaleRoIAlign, "forward", pool_levels),
        (detection.transform, "paste_masks_in_image", paste_masks),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, function in swaps:
            stack.enter_context(mock.patch.object(owner, name, function))
        return torch.export.export(model, (images,))


def small_model() -> nn.Module:
    """With random weights."""
    backbone = detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=nn.BatchNorm2d, returned_layers=[2, 3]
    )
    return detection.MaskRCNN(
        backbone,
        num_classes=4,
        min_size=256,
        rpn_anchor_generator=detection.anchor_utils.AnchorGenerator(
            ((32,), (128,), (256,)), ((0.5, 1.0, 2.0),) * 3
        ),
        rpn_post_nms_top_n_test=50,
        box_detections_per_img=10,
    ).eval()


if __name__ == "__main__":
    model, image = small_model(), torch.rand(3, 96, 128)
    program = decomps.lower(export(model, [image]), target="onnxruntime")
    runtime: Any = decomps.find_target("onnxruntime")
    boxes, labels, scores, masks = runtime.run(program)(image)
    print(f"ONNX Runtime: {scores}\neager:        {model([image])[0]['scores'].detach()}")
