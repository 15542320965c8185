"""Nested tensors of the jagged layout, made of values and offsets within the model."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.testing import assert_close

import decomps
from tests.helpers import assert_same_step, compiled, leftovers

pytestmark = pytest.mark.slow


def attention(x):
    heads = x.unflatten(-1, (2, 4)).transpose(1, 2)
    attended = F.scaled_dot_product_attention(heads, heads.sin(), heads * 2, scale=0.3)
    return attended.transpose(1, 2).values()


class Jagged(nn.Module):
    def __init__(self, longest=5):
        super().__init__()
        self.layer, self.longest = nn.Linear(8, 8), longest

    def forward(self, values, offsets):
        x = torch.nested.nested_tensor_from_jagged(values, offsets, max_seqlen=self.longest)
        return attention(self.layer(x)).sin().sum()


def batch(*lengths):
    return torch.randn(sum(lengths), 8), torch.tensor([0, *lengths]).cumsum(0)


@pytest.mark.parametrize("longest", [5, None])
def test_attention_trains_on_core_aten(longest):
    model = Jagged(longest)
    run, graphs = compiled(model, dynamic=True)
    for inputs in (batch(3, 1, 5), batch(2, 4, 4, 1)):
        assert_same_step(run, model, inputs, list(model.parameters()))
    assert len(graphs) == 2
    assert not leftovers(*graphs)


def test_a_row_longer_than_max_seqlen_is_refused():
    run, _ = compiled(Jagged())
    with pytest.raises(RuntimeError, match="longer than"):
        run(*batch(6, 1))


class Plain(Jagged):
    """The way round for export, which cannot trace the making of a nested tensor."""

    def forward(self, values, offsets):
        aten = torch.ops.aten
        padded = aten._jagged_to_padded_dense_forward(self.layer(values), [offsets], [5])
        rows = aten._padded_dense_to_jagged_forward(padded.cumsum(1), [offsets], values.shape[0])
        return rows.sin().sum()


def test_values_and_offsets_go_through_export():
    model, inputs = Plain(), batch(3, 1, 5)
    step = decomps.training_step(model, inputs, dynamic_shapes=({0: Dim.DYNAMIC},) * 2)
    program = decomps.lower(step.program)
    values, offsets = batch(2, 4, 4, 1)
    rows = model.layer(values).split(offsets.diff().tolist())
    loss = sum(row.cumsum(0).sin().sum() for row in rows)
    got = program.module()(step.state, values, offsets)
    assert_close(got[0], loss)
    assert_close(got[2]["layer.weight"], torch.autograd.grad(loss, model.layer.weight)[0])
