"""The runtimes get a convolution's weight gradient as matrix products."""

import pytest
import torch
from torch import nn

import decomps

LAYERS = {
    "strided": (lambda: nn.Conv2d(8, 3, (3, 2), (2, 3), (1, 2)), (7, 9)),
    "dilated": (lambda: nn.Conv1d(9, 2, 3, padding=1, dilation=2), (8,)),
    "pointwise": (lambda: nn.Conv2d(8, 4, 1, 2), (5, 4)),
    "3-D": (lambda: nn.Conv3d(8, 2, (2, 3, 2), (1, 2, 1), (0, 1, 1), (2, 1, 1)), (4, 6, 3)),
    "transposed": (lambda: nn.ConvTranspose2d(3, 8, (3, 2), 2, (1, 0), 1, dilation=2), (4, 3)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_it_is_eagers_for_any_batch(name):
    make, sizes = LAYERS[name]
    layer = make()
    x, other = (torch.randn(rows, layer.in_channels, *sizes) for rows in (2, 3))
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    step = decomps.training_step(layer, (x,), None, shapes, loss=lambda y: y.sin().sum())
    lowered = decomps.lower(step.program, target="onnxruntime")
    convolutions = [node for node in lowered.graph.nodes if "convolution" in str(node.target)]
    assert len(convolutions) <= 1
    layer(other).sin().sum().backward()
    gradients = lowered.module()(step.state, other)[2]
    torch.testing.assert_close(gradients["weight"], layer.weight.grad, rtol=1e-4, atol=1e-4)
