"""FBGEMM's modules of table-batched embeddings."""

from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch.testing import assert_close

import decomps
from decomps.ops.fbgemm.tables import _float_at
from tests.helpers import HAS_FBGEMM, Function, assert_same_step, compiled, leftovers, needs
from tests.ops.fbgemm.tables_samples import quantised_lookups
from tests.sampling import Maker
from tests.training.twins import assert_trains_as_eager, sgd

if not HAS_FBGEMM:
    pytest.skip("no FBGEMM wheel for this torch", allow_module_level=True)

from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

pytestmark = pytest.mark.filterwarnings("ignore:.*an autograd kernel was not registered")
ROWS = (5, 5, 3)
SHAPES = ({0: Dim.DYNAMIC}, {0: Dim.DYNAMIC})
TARGETS = [pytest.param(name, marks=needs(name)) for name in ("onnxruntime", "executorch", "iree")]


def batch(size=4):
    lengths = torch.arange(3 * size).view(3, size) % 3
    indices = [torch.randint(rows, (int(n),)) for rows, n in zip(ROWS, lengths.sum(1), strict=True)]
    return torch.cat(indices), nn.functional.pad(lengths.flatten().cumsum(0), (1, 0))


class Dense(nn.Module):
    def __init__(self, pooling="SUM"):
        super().__init__()
        self.tables = tbe.DenseTableBatchedEmbeddingBagsCodegen(
            [(5, 4), (3, 8)], [0, 0, 1], pooling_mode=tbe.PoolingMode[pooling], use_cpu=True
        )
        self.scale = nn.Parameter(torch.randn(5)) if pooling == "SUM" else None

    def forward(self, indices, offsets):
        weights = None if self.scale is None else self.scale[indices]
        return self.tables(indices, offsets, weights).sin().mean()


@pytest.mark.slow
@pytest.mark.parametrize("pooling", ["SUM", "MEAN"])
def test_dense_tables_train(pooling, monkeypatch):
    # The module assigns a buffer, and a failed export of torch 2.11 leaves its hook behind.
    monkeypatch.setattr(nn.modules.module, "_global_buffer_registration_hooks", OrderedDict())
    assert_trains_as_eager(Dense(pooling), [batch(), batch(7)], dynamic_shapes=SHAPES)
    model = Dense(pooling)
    run, graphs = compiled(model, dynamic=True)
    for inputs in (batch(), batch(7)):
        assert_same_step(run, model, inputs, list(model.parameters()))
    assert len(graphs) == 2
    assert not leftovers(*graphs)


@pytest.mark.slow
def test_bad_input_is_refused_with_the_cause():
    """Only the lowered program sees it, as the kernel would read out of bounds."""
    indices, offsets = batch()
    run = decomps.lower(export(Dense("MEAN"), (indices, offsets))).module()
    for inputs, cause in [
        ((indices, offsets.flip(0)), "offsets must not decrease"),
        ((indices, offsets + 1), "offsets must lie within the indices"),
        ((indices - 5, offsets), "indices out of range"),
        ((torch.full_like(indices, 3), offsets), "indices out of range"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            run(*inputs)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_dense_tables_train_on(target):
    model = Dense()
    step = decomps.training_step(model, batch(), sgd(model.parameters()))
    report = decomps.check(step, [batch(), batch()], target=target)
    assert report.ok, report


def split(pooling="SUM", optimizer="EXACT_SGD", **options):
    place = (tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)
    return tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(5, 4, *place), (3, 4 if pooling == "NONE" else 8, *place)],
        [0, 0, 1],
        pooling_mode=tbe.PoolingMode[pooling],
        optimizer=tbe.OptimType[optimizer],
        **options,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pooling", "optimizer"),
    [("SUM", "EXACT_SGD"), ("MEAN", "EXACT_ADAGRAD"), ("NONE", "EXACT_SGD")],
)
def test_split_tables_lower(pooling, optimizer):
    model, other = split(pooling, optimizer), batch(7)
    program = decomps.lower(export(model, batch(), dynamic_shapes=SHAPES))
    assert not leftovers(program.graph_module)
    assert_close(program.module()(*other), model(*other))


@pytest.mark.slow
@needs("onnxruntime")
def test_split_tables_run_on_onnx_runtime():
    report = decomps.check(split(), batch(), target="onnxruntime")
    assert report.ok, report


@pytest.mark.filterwarnings("ignore:the model changes")
def test_a_fused_optimizer_is_refused():
    with pytest.raises(NotImplementedError, match="train a DenseTableBatched"):
        decomps.training_step(split(), batch(), loss=lambda pooled: pooled.sum())


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["FATAL", "WARNING", "IGNORE"])
def test_bounds_are_checked_as_by_the_kernel(mode):
    """That kernel is made for bad input."""

    def checked(indices, offsets):
        indices, offsets, warning = indices.clone(), offsets.clone(), torch.full((1,), 7)
        rows, number = torch.tensor([4, 2]), tbe.BoundsCheckMode[mode].value
        torch.ops.fbgemm.bounds_check_indices(rows, indices, offsets, number, warning)
        return indices, offsets, warning

    good = (torch.tensor([3, -1, 0, 1, 1]), torch.tensor([0, 2, 2, 4, 5]))
    program = decomps.lower(export(Function(checked), good))
    assert not leftovers(program.graph_module)
    assert_close(program.module()(*good), checked(*good))
    for bad, cause in [
        ((torch.tensor([4, -2, 0, 3, 1]), good[1]), "indices out of range"),
        ((good[0], torch.tensor([0, 3, 1, 4, 5])), "offsets must not decrease"),
        ((good[0], torch.tensor([-1, 2, 9, 4, 3])), "offsets"),
    ]:
        if mode == "FATAL":
            with pytest.raises(RuntimeError, match=cause):
                program.module()(*bad)
        else:
            assert_close(program.module()(*bad), checked(*bad))


def test_every_float16_is_read_exactly():
    data = torch.arange(1 << 16).short().view(torch.uint8)
    got = _float_at(data, torch.arange(0, len(data), 2), 2)
    assert_close(got, data.view(torch.float16).float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_quantised_tables_run_on(target):
    args = next(quantised_lookups(Maker()))[0]
    lookup = torch.ops.fbgemm.int_nbit_split_embedding_codegen_lookup_function
    model = Function(lambda indices, offsets: lookup(*args[:12], indices, offsets, *args[14:]))
    report = decomps.check(model, args[12:14], target=target)
    assert report.ok, report
