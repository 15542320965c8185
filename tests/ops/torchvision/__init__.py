import importlib

import pytest
import torch

from metas.ops.torchvision import LIBRARY

HAS_TORCHVISION = LIBRARY.load(is_asked_for=True)
needs_torchvision = pytest.mark.skipif(
    not HAS_TORCHVISION, reason="needs torchvision: tools/test --torch 2.14.1 --family torchvision"
)
ops = importlib.import_module("torchvision.ops") if HAS_TORCHVISION else None


def random_rois(count, batch, size, longest=None):
    first = (size + 2) * torch.rand(count, 2) - 2
    last = first + 0.1 + (longest or size) * torch.rand(count, 2)
    return torch.cat([torch.randint(batch, (count, 1)), first, last], 1)
