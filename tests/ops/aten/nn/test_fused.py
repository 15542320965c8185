"""Models that reach the fused layers, Lanczos resizing and the slow convolutions."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn, randn
from torch.export import Dim
from torch.testing import assert_close

import decomps
from decomps.testing.modes import Lowered
from metas.compat.versions import RELEASE
from tests.graphs import default_table
from tests.helpers import compiled, leftovers
from tests.runtimes.running import every_runtime
from tests.runtimes.test_runtimes import assert_runs

aten = torch.ops.aten
has_lanczos = pytest.mark.skipif(RELEASE < (2, 13), reason="this torch has no Lanczos resizing")


def layer(**options):
    torch.manual_seed(0)
    return nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **options).eval()


def padded(*lengths):
    mask = torch.arange(max(lengths)) >= torch.tensor(lengths)[:, None]
    return randn(*mask.shape, 8), mask


@pytest.mark.slow
@torch.no_grad()
@pytest.mark.parametrize("options", [{}, {"norm_first": True, "activation": "gelu"}], ids=str)
def test_a_compiled_encoder_layer_serves_any_size(options):
    model = layer(**options)
    run, graphs = compiled(lambda x, mask: model(x, src_key_padding_mask=mask), dynamic=True)
    for lengths in [(5, 2, 4), (7, 7, 1, 3)]:
        x, mask = padded(*lengths)
        assert_close(run(x, mask), model(x, src_key_padding_mask=mask))
    assert len(graphs) == 1
    assert not leftovers(*graphs)


@torch.no_grad()
def test_an_encoder_agrees_with_eager_but_for_the_padding_which_eager_zeroes():
    encoder, (x, mask) = nn.TransformerEncoder(layer(), 2).eval(), padded(5, 2, 4)

    def encode(x, mask):
        return encoder(x, src_key_padding_mask=mask)

    run, graphs = compiled(encode)
    program = decomps.lower(torch.export.export(encoder, (x,), {"src_key_padding_mask": mask}))
    for got in (run(x, mask), program.module()(x, src_key_padding_mask=mask)):
        assert_close(got.masked_fill(mask[..., None], 0), encode(x, mask))
    assert not leftovers(*graphs, program.graph_module)


@torch.no_grad()
@pytest.mark.parametrize("need_weights", [False, True])
def test_the_fast_path_of_multihead_attention(need_weights):
    attention, (x, mask) = layer().self_attn, padded(5, 0, 4)
    with Lowered(default_table()):
        got = attention(x, x, x, mask, need_weights)
    assert got[0][1].isnan().all()
    assert_close(got, attention(x, x, x, mask, need_weights), equal_nan=True)


@pytest.mark.parametrize(
    "mode", ["bilinear", "bicubic", pytest.param("lanczos", marks=has_lanczos)]
)
@pytest.mark.parametrize("size", [(224, 224), (7, 500), (301, 40)], ids=str)
def test_a_resized_photograph_has_eager_s_very_bytes(mode, size):
    torch.manual_seed(0)
    image = torch.randint(256, (1, 3, 301, 417), dtype=torch.uint8)
    with Lowered(default_table()):
        got = F.interpolate(image, size, mode=mode, antialias=True)
    assert got.equal(F.interpolate(image, size, mode=mode, antialias=True))


class Fused(nn.Module):
    """Export would take the slow path of the layer's own `forward`."""

    def __init__(self):
        super().__init__()
        self.layer = layer()
        self.taps, self.bias, self.kernel = map(
            nn.Parameter, (randn(3, 8, 2), randn(2), randn(3, 2, 2, 2))
        )

    def forward(self, x, mask, pixels):
        weights = list(self.layer.parameters())
        options = (8, 2, *weights[:4], True, False, 1e-5, *weights[8:], *weights[4:8], mask, 1)
        encoded = aten._transformer_encoder_layer_fwd(x, *options)
        image = F.interpolate(pixels / 255, (4, 9), mode="lanczos", antialias=True)
        return (
            torch.conv_tbc(encoded, self.taps, self.bias, 1),
            aten.slow_conv_transpose2d(image, self.kernel, [2, 2], None, [2, 1]),
            F.interpolate(pixels, (4, 9), mode="lanczos", antialias=True),
        )


@pytest.mark.slow
@has_lanczos
@every_runtime
def test_on_a_runtime(runtime):
    def inputs(*lengths):
        return *padded(*lengths), torch.randint(256, (1, 3, 11, 6), dtype=torch.uint8)

    model = Fused().requires_grad_(False)
    sizes = {0: Dim("batch", min=2, max=8), 1: Dim("length", min=2, max=16)}
    program = torch.export.export(model, inputs(5, 2, 4), dynamic_shapes=(sizes, sizes, None))
    assert_runs(runtime, program, model, inputs(5, 2, 4), inputs(7, 7, 1, 3))
