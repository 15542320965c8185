import json
import xml.etree.ElementTree as ElementTree

import pytest
import torch

import decomps
from tests.training.test_models import MODELS
from tests.training.twins import Regression, eager_step, pairs, sgd

aten = torch.ops.aten


def a_step(model=None, make_optimizer=sgd, **options):
    model = model or Regression()
    return decomps.training_step(model, pairs()[0], make_optimizer(model.parameters()), **options)


def test_both_curves_are_eagers_and_are_plotted():
    step = a_step(model := Regression())
    report = decomps.check(
        step,
        pairs(4),
        target=decomps.Target(list(decomps.find_target("minimal").ops), name="<b>mine"),
    )
    optimizer = sgd(model.parameters())
    want = pytest.approx([eager_step(model, optimizer, batch).item() for batch in pairs(4)], 1e-5)
    assert report.ok
    assert json.loads(report.to_json())["losses"] == {"eager": want, "<b>mine": want}
    page = report._repr_html_()
    picture = ElementTree.fromstring(page[page.index("<svg") : page.index("</svg>") + 6])
    assert [len(set(line.get("points").split())) for line in picture.findall("{*}polyline")] == [
        4,
        4,
    ]
    assert "<b>" not in page


def test_a_slightly_wrong_entry_is_found_and_named():
    wrong = {aten.tanh_backward.default: lambda g, y: g * (1 - y * y) * 1.01}
    report = decomps.check(a_step(), table=decomps.table() | wrong)
    assert "new layers.0.weight" in report.differences
    assert "new layers.2.weight" not in report.differences
    assert report.culprits == [aten.tanh_backward.default]


@pytest.mark.slow
def test_a_runtime_that_forgets_an_update_is_found():
    def forgetful(program):
        return lambda *inputs: [inputs[0], *program.module()(*inputs)[1:]]

    report = decomps.check(
        a_step(),
        target=decomps.Target(list(decomps.find_target("minimal").ops), run=forgetful),
        steps=1,
    )
    assert list(report.differences) == ["new layers.0.weight"]


def test_adam_on_a_gradient_that_cancels_is_no_finding():
    """The bias before a batch norm moves by the whole rate, in the direction of a rounding."""
    step = a_step(MODELS["batch norm"](), lambda parameters: torch.optim.Adam(parameters, lr=0.1))
    assert decomps.check(step, target="minimal").ok


@pytest.mark.parametrize("options", [{"accumulate": 2, "max_grad_norm": 0.1}, {}])
def test_options_are_checked_too(options):
    report = decomps.check(a_step(make_optimizer=sgd if options else lambda _: None, **options))
    assert report.ok
    assert len(report.losses["lowered"]) == 5 * options.get("accumulate", 1)


def test_an_endless_source_of_batches_is_cut_off():
    assert len(decomps.check(a_step(), iter(lambda: pairs()[0], None)).losses["eager"]) == 5


def test_a_batch_of_another_shape():
    with pytest.raises(decomps.InputError, match=r"batch 2: .*\[6, 4\], not .*\[3, 4\]"):
        decomps.check(a_step(), [pairs()[0], pairs(rows=3)[0]])
