import pytest
import torch

import decomps
from tests.helpers import HAS_FBGEMM, needs
from tests.ops.fbgemm.recommender import Recommender, batch
from tests.training.twins import assert_trains_as_eager, sgd

pytestmark = pytest.mark.skipif(not HAS_FBGEMM, reason="no FBGEMM wheel for this torch")
BATCHES = [batch(), batch((1, 4, 2, 6))]
SHAPES = ({0: torch.export.Dim.DYNAMIC}, None, None, None)


def test_a_step_takes_jagged_batches_of_any_length():
    assert_trains_as_eager(Recommender(), BATCHES, dynamic_shapes=SHAPES)


@pytest.mark.slow
@needs("onnxruntime")
def test_it_trains_on_onnx_runtime():
    model = Recommender()
    step = decomps.training_step(model, BATCHES[0], sgd(model.parameters()), SHAPES)
    report = decomps.check(step, BATCHES, target="onnxruntime")
    assert report.ok, report
