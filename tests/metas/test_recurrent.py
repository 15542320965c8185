"""Torch's own traces of recurrent layers lose the dropout between them."""

from functools import partial

import pytest
import torch
from torch import nn
from torch._dispatch.python import enable_python_dispatcher
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close

import decomps

KINDS = {
    "LSTM": partial(nn.LSTM, proj_size=2, bidirectional=True),
    "GRU": partial(nn.GRU, batch_first=True),
    "tanh": partial(nn.RNN, bias=False),
    "relu": partial(nn.RNN, nonlinearity="relu", bidirectional=True),
}
pytestmark = pytest.mark.filterwarnings("ignore:LSTM with projections")


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_it_draws_the_kernel_s_masks(kind, is_packed):
    layer, x = KINDS[kind](3, 4, num_layers=3, dropout=0.5), torch.randn(3, 3, 3)
    x = pack_padded_sequence(x, [3, 2, 2]) if is_packed else x
    torch.manual_seed(0)
    want = layer(x)
    torch.manual_seed(0)
    with enable_python_dispatcher():
        assert_close(layer(x), want)


def test_an_exported_layer_keeps_it_when_lowered():
    layer, x = nn.GRU(3, 4, num_layers=2, dropout=1.0), torch.randn(2, 1, 3)
    lowered = decomps.lower(torch.export.export(layer, (x,)))
    assert_close(lowered.module()(x), layer(x))


@pytest.mark.slow
def test_a_training_step_keeps_it():
    layer, x = nn.LSTM(3, 4, num_layers=2, dropout=0.5), torch.randn(2, 2, 3)
    step = decomps.training_step(layer, (x,), loss=lambda output: output[0].square().sum())
    assert "random.key" in step.state
    assert decomps.check(step, steps=2).ok
