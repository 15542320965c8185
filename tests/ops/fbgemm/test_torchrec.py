"""Torchrec's own modules, with a real `KeyedJaggedTensor`."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close

import decomps
from tests.helpers import HAS_FBGEMM, Function, assert_same_step, compiled, leftovers, needs
from tests.training.twins import assert_trains_as_eager, sgd

pytestmark = pytest.mark.slow
if not HAS_FBGEMM:
    pytest.skip("no FBGEMM wheel for this torch", allow_module_level=True)
torchrec = pytest.importorskip("torchrec")

from torchrec.models.dlrm import DLRM  # noqa: E402
from torchrec.sparse import jagged_tensor  # noqa: E402

KEYS = ["a", "b", "c"]
SHAPES = ({0: Dim.DYNAMIC},) * 4


class Clicks(nn.Module):
    def __init__(self):
        super().__init__()
        tables = [
            torchrec.EmbeddingBagConfig(9, 4, "shared", feature_names=["c", "a"]),
            torchrec.EmbeddingBagConfig(
                9, 4, "mean", feature_names=["b"], pooling=torchrec.PoolingType.MEAN
            ),
        ]
        self.net = DLRM(torchrec.EmbeddingBagCollection(tables), 3, [4], [5, 1])

    def forward(self, dense, ids, lengths, labels):
        scores = self.net(dense, torchrec.KeyedJaggedTensor(KEYS, values=ids, lengths=lengths))
        return F.binary_cross_entropy_with_logits(scores.squeeze(1), labels)


def batch(size=5):
    lengths = torch.randint(4, (3 * size,))
    ids = torch.randint(9, (int(lengths.sum()),))
    return torch.randn(size, 3), ids, lengths, torch.rand(size).round()


def test_dlrm_compiles_to_core_aten():
    model = Clicks()
    run, graphs = compiled(model, dynamic=True)
    for inputs in (batch(7), batch(11)):
        assert_same_step(run, model, inputs, list(model.parameters()))
    assert not leftovers(*graphs)


def test_dlrm_trains_in_a_step():
    step = assert_trains_as_eager(Clicks(), [batch(), batch(7)], dynamic_shapes=SHAPES)
    assert not leftovers(decomps.lower(step.program).graph_module)


@needs("onnxruntime")
def test_dlrm_runs_on_onnx_runtime():
    report = decomps.check(Clicks(), batch(), target="onnxruntime")
    assert report.ok, report


@needs("onnxruntime")
def test_dlrm_trains_on_onnx_runtime():
    model = Clicks()
    step = decomps.training_step(model, batch(), sgd(model.parameters()), SHAPES)
    report = decomps.check(step, [batch(), batch(7)], target="onnxruntime")
    assert report.ok, report


def test_lengths_that_are_negative_are_refused():
    dense, ids, lengths, labels = batch()
    program = export(Clicks(), (dense, ids, lengths, labels))
    run = decomps.lower(program, lower="_embedding_bag").module()  # its kernel trusts the offsets
    lengths[1:3] = torch.tensor([-1, lengths[1:3].sum() + 1])
    with pytest.raises(RuntimeError, match="offsets must not decrease"):
        run(dense, ids, lengths, labels)


def keyed_jagged(ids, lengths):
    keyed = torchrec.KeyedJaggedTensor(KEYS, values=ids, lengths=lengths, weights=ids.sin())
    permuted = keyed.permute([2, 0, 0, 1])
    first, rest = keyed.split([1, 2])
    padded = rest["c"].to_padded_dense(3), keyed.to_dict()["b"].to_padded_dense_weights(2)
    return permuted.values(), permuted.weights(), permuted.offsets(), first.values(), *padded


def test_the_methods_of_a_keyed_jagged_tensor_lower():
    program = decomps.lower(
        export(Function(keyed_jagged), batch()[1:3], dynamic_shapes=(SHAPES[:2],))
    )
    assert not leftovers(program.graph_module)
    other = batch(7)[1:3]
    assert_close(program.module()(*other), keyed_jagged(*other))


def regrouped(x, y):
    keyed = [
        torchrec.KeyedTensor(["a", "b"], [1, 2], x),
        torchrec.KeyedTensor(["c", "d"], [3, 1], y),
    ]
    groups = [["d", "a"], ["c", "b"]]
    ways = (jagged_tensor.permute_multi_embedding, jagged_tensor.regroup_kts, keyed[0].regroup)
    return torch.cat([part for way in ways for part in way(keyed, groups)], 1)


@needs("onnxruntime")
def test_keyed_tensors_regroup():
    inputs = (torch.randn(5, 3), torch.randn(5, 4))
    report = decomps.check(Function(regrouped), inputs, target="onnxruntime")
    assert report.ok, report
    run, graphs = compiled(regrouped, dynamic=True)
    assert_same_step(run, regrouped, [t.requires_grad_() for t in inputs])
    assert not leftovers(*graphs)
