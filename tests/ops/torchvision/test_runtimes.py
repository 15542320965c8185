import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import decomps
from tests.helpers import exported, needs
from tests.ops.torchvision import needs_torchvision, ops, random_rois
from tests.runtimes.running import every_runtime, results_on
from tests.runtimes.test_runtimes import assert_runs

pytestmark = [pytest.mark.slow, needs_torchvision]


def poolings(x, rois):
    return [
        ops.roi_align(x, rois, (1, 2), aligned=True),
        ops.ps_roi_align(x, rois, 2, sampling_ratio=1),
        ops.roi_pool(x, rois, (3, 2)),
        ops.ps_roi_pool(x, rois, (2, 1)),
    ]


@every_runtime
def test_any_number_of_boxes(runtime):
    def detect(x, rois, scores):
        kept = ops.batched_nms(rois[:, 1:], scores, rois[:, 0].long(), 0.2)
        return kept, ops.roi_align(x, rois[kept], (2, 3), 0.5, 1)

    def inputs(count):
        return torch.randn(2, 8, 7, 6), random_rois(count, 2, 6), torch.randint(4, (count,)) / 4

    count = {0: Dim("count", max=8)}
    program = exported(detect, *inputs(5), dynamic=(None, count, count))
    assert_runs(runtime, program, detect, inputs(8), inputs(3))


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.places = nn.Conv2d(4, 2 * 3 * 4, 2)
        self.deformed = ops.DeformConv2d(4, 8, 2, groups=2)

    def forward(self, x, rois):
        offset, mask = self.places(x).split([16, 8], 1)
        pooled = poolings(self.deformed(x, offset, mask.sigmoid()), rois)
        return sum(each.square().mean() for each in pooled)


@every_runtime
def test_a_step_of_training(runtime):
    model, inputs = Head(), (torch.randn(2, 4, 8, 7), random_rois(5, 2, 6))
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    step = decomps.training_step(model, inputs, optimizer)
    program = decomps.lower(step.program, target=runtime)
    state = [each.clone() for each in step.state.values()]
    (got,) = results_on(runtime, program, [*state, *inputs])
    (loss := model(*inputs)).backward()
    optimizer.step()
    after = dict(zip(step.state, got[1:], strict=True))
    assert_close(got[0], loss.detach())
    for name, parameter in model.named_parameters():
        assert parameter.grad.abs().max() > 1e-3
        assert_close(after[name], parameter.detach())


@needs("onnxruntime")
def test_mask_rcnn_gives_eager_s_detections():
    from examples import mask_rcnn

    model, images = mask_rcnn.small_model(), torch.rand(3, 3, 96, 128)
    with torch.no_grad():  # a threshold at which the last image has no detection
        images[2] = 0.5
        model.roi_heads.score_thresh = float(model([images[2]])[0]["scores"][0]) + 1e-3
        wanted = [model([image])[0] for image in images]
    assert [len(want["scores"]) for want in wanted] == [10, 10, 0]
    assert wanted[0]["masks"].flatten(1).amax(1).min() > 0.1
    program = decomps.lower(mask_rcnn.export(model, [images[0]]), target="onnxruntime")
    results = results_on("onnxruntime", program, *([image] for image in images))
    for got, want in zip(results, wanted, strict=True):
        assert_close(dict(zip(want, got, strict=True)), want, rtol=1e-4, atol=1e-4)


@needs("onnxruntime")
def test_onnx_runtime_s_own_ops_can_be_kept():
    def detect(x, rois, scores):
        return ops.roi_align(x, rois[ops.nms(rois[:, 1:], scores, 0.2)], 2, aligned=True)

    inputs = (torch.randn(2, 3, 7, 6), random_rois(12, 2, 6), torch.rand(12))
    keep = ["torchvision.nms", "torchvision.roi_align"]
    assert_runs("onnxruntime", exported(detect, *inputs), detect, inputs, keep=keep)
