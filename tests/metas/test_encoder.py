"""The padded positions of `nn.TransformerEncoder`."""

import pytest
import torch
from torch import nn

import decomps
from tests.helpers import compiled

pytestmark = pytest.mark.slow

AT_THE_END = torch.arange(5) >= torch.tensor([[3], [5]])


def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = nn.TransformerEncoder(layer, 1, nn.LayerNorm(8)).eval()
    nn.init.normal_(model.norm.bias)
    return model


@pytest.mark.parametrize("with_gradients", [False, True])
def test_a_trace_pads_as_eager_does(with_gradients):
    model, x, options = encoder(), torch.randn(2, 5, 8), {"src_key_padding_mask": AT_THE_END}
    with torch.set_grad_enabled(with_gradients):
        lowered = decomps.lower(torch.export.export(model, (x,), options)).module()
        for run in (lowered, compiled(model)[0]):
            for mask in (AT_THE_END, AT_THE_END.flip(1)):
                got, want = (f(x, src_key_padding_mask=mask) for f in (run, model))
                torch.testing.assert_close(got, want)
    assert decomps.check(model, x, kwargs=options, backward=with_gradients).ok
