"""Mixtures of experts: transformers' own, and `_grouped_mm` by itself."""

import pytest
import torch
from torch.export import Dim
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import decomps
from tests.helpers import compiled, exported, leftovers
from tests.runtimes.running import every_runtime
from tests.runtimes.test_runtimes import assert_runs

pytestmark = pytest.mark.slow
transformers = pytest.importorskip("transformers")


def mixtral():
    sizes = {"hidden_size": 16, "intermediate_size": 8, "vocab_size": 20, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "num_local_experts": 4}
    config = transformers.MixtralConfig(**sizes, **heads, use_cache=False, initializer_range=0.3)
    return transformers.AutoModelForCausalLM.from_config(
        config, experts_implementation="grouped_mm"
    )


def test_mixtral_trains_on_core_aten_in_one_graph():
    model = mixtral()
    run, graphs = compiled(lambda ids: model(ids, labels=ids).loss, dynamic=True)
    for shape in ((3, 5), (2, 11)):
        ids = torch.randint(20, shape)
        losses = run(ids), model(ids, labels=ids).loss
        assert_close(*losses)
        assert_close(*(torch.autograd.grad(loss, [*model.parameters()]) for loss in losses))
    assert len(graphs) == 2 and not leftovers(*graphs)


@every_runtime
def test_mixtral_trains_on_a_runtime(runtime):
    model = mixtral()
    batches = [{"input_ids": ids, "labels": ids} for ids in torch.randint(20, (2, 2, 5))]
    step = decomps.training_step(model, batches[0], torch.optim.SGD(model.parameters(), lr=0.1))
    report = decomps.check(step, batches, target=runtime)
    assert report.ok, report


@every_runtime
def test_any_number_of_tokens_on_a_runtime(runtime):
    def products(tokens, experts, ends):
        return torch._grouped_mm(tokens, experts, ends), torch._grouped_mm(tokens.t(), tokens, ends)

    def routed(*ends):
        return torch.randn(ends[-1], 4), torch.randn(3, 4, 8), torch.tensor(ends).int()

    program = exported(products, *routed(2, 2, 7), dynamic=({0: Dim("tokens", max=50)}, None, None))
    assert_runs(runtime, program, products, routed(0, 1, 2), routed(0, 37, 37), routed(9, 20, 33))


@pytest.mark.parametrize("experts", [4, 64])
def test_the_work_does_not_grow_with_the_experts(experts):
    tokens, weights = torch.randn(1024, 8), torch.randn(experts, 8, 8)
    ends = torch.linspace(3, 1024, experts).int()
    lowered = decomps.lower(exported(torch._grouped_mm, tokens, weights, ends)).module()
    with FlopCounterMode(display=False) as counter:
        lowered(tokens, weights, ends)
    assert 1 <= counter.get_total_flops() / (2 * 1024 * 8 * 8) <= 2


def test_offsets_that_fall_are_refused():
    inputs = torch.randn(6, 4), torch.randn(3, 4, 4)
    lowered = decomps.lower(exported(torch._grouped_mm, *inputs, torch.tensor([1, 2, 6]).int()))
    with pytest.raises(RuntimeError, match="offs must not decrease"):
        lowered.module()(*inputs, torch.tensor([4, 2, 6]).int())
