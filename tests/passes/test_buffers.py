"""Buffers that change their size, or have two names."""

import copy

import pytest
import torch
from torch import nn

import decomps
from tests.training.test_quantisation_aware import observed
from tests.training.twins import close, pairs

pytestmark = pytest.mark.slow


def test_an_observer_that_has_not_run_is_lowered():
    twin, batches = copy.deepcopy(model := observed()), pairs()
    lowered = decomps.lower(torch.export.export(model, batches[0])).module()
    for batch in batches:
        close(lowered(*batch), twin(*batch))
    close(dict(lowered.state_dict()), dict(twin.state_dict()))


def test_a_tied_buffer_is_updated():
    norm, x = nn.BatchNorm1d(3), torch.randn(4, 3)
    twin = copy.deepcopy(model := nn.Sequential(norm, nn.Tanh(), norm))
    lowered = decomps.lower(torch.export.export(model, (x,))).module()
    close(lowered(x), twin(x))
    close(dict(lowered.named_buffers()), dict(twin.named_buffers()))
