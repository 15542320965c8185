"""Whole steps, through each front end."""

import pytest
import torch
import torch.nn.functional as F
from torch._functorch.aot_autograd import aot_function, make_boxed_func
from torch.fx.experimental.proxy_tensor import make_fx

import decomps
from decomps.testing import Harness
from tests.helpers import assert_same_step, compiled, leftovers

LOOSE = {"rtol": 1e-4, "atol": 1e-5}


def param(*shape):
    return torch.randn(shape, requires_grad=True)


def ctc(logits, targets, frames, labels):
    return F.ctc_loss(logits.log_softmax(2), targets, frames, labels, zero_infinity=True)


def warp(image, theta):
    grid = F.affine_grid(theta, list(image.shape), align_corners=False)
    return F.grid_sample(image, grid, align_corners=False)


STEPS = {
    "bag": (
        lambda w, i, o, s: F.embedding_bag(i, w, o, mode="sum", per_sample_weights=s),
        lambda n: [param(20, 4), torch.randint(20, (3 * n,)), torch.arange(n) * 2, param(3 * n)],
    ),
    "ctc": (
        ctc,
        lambda n: [
            param(5 * n, n, 6),
            torch.randint(1, 6, (n, 4)),
            torch.full((n,), 5 * n - 1),
            torch.arange(n) % 4,
        ],
    ),
    "ctc_concatenated": (
        ctc,
        lambda n: [
            param(5 * n, n, 6),
            torch.randint(1, 6, (3 * n,)),
            torch.full((n,), 9),
            torch.full((n,), 3),
        ],
    ),
    "warp": (warp, lambda n: [param(n, 4, 6, 8), param(n, 2, 3)]),
    "pdist": (lambda x: F.pdist(F.normalize(x)), lambda n: [param(n, 4)]),
    "attention": (
        lambda q, k: F.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True),
        lambda n: [param(n, 4, n + 1, 10), param(n, 2, n + 1, 10)],
    ),
    "segments": (
        lambda x, lengths: torch.segment_reduce(x, "mean", lengths=lengths),
        lambda n: [param(3 * n, 4), torch.full((n,), 3)],
    ),
}
every_step = pytest.mark.parametrize(("step", "inputs"), STEPS.values(), ids=STEPS)


@pytest.mark.slow
@every_step
@pytest.mark.parametrize("fullgraph", [True, False])
def test_one_compilation_serves_every_size(step, inputs, fullgraph):
    run, graphs = compiled(step, dynamic=True, fullgraph=fullgraph)
    for size in (5, 7, 13):
        assert_same_step(run, step, inputs(size), **LOOSE)
    assert len(graphs) == 2
    assert not leftovers(*graphs)


@every_step
def test_export(step, inputs):
    class Model(torch.nn.Module):
        def forward(self, *tensors):
            return step(*tensors)

    example, other = (tuple(t.detach() for t in inputs(5)) for _ in range(2))
    program = torch.export.export(Model(), example).run_decompositions(decomps.table())
    assert not leftovers(program.graph_module)
    torch.testing.assert_close(program.module()(*other), step(*other), **LOOSE)


@pytest.mark.slow
@every_step
@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_make_fx(step, inputs, mode):
    def gradient(*tensors):
        return torch.autograd.grad(step(*tensors).square().sum(), tensors[0])[0]

    graph = make_fx(gradient, decomps.table(), tracing_mode=mode)(*inputs(5))
    other = inputs(5)
    # make_fx does not functionalize, and on real tensors it cannot follow a size from data.
    allowed = {
        "aten.copy_.default",
        *(["aten._ctc_loss.Tensor", "aten._ctc_loss_backward.Tensor"] if mode == "real" else []),
    }
    assert leftovers(graph) <= allowed
    torch.testing.assert_close(
        graph(*(t.detach() for t in other)), gradient(*other), rtol=1e-3, atol=1e-3
    )


def test_ctc_with_lengths_as_lists_and_without_a_batch():
    def step(logits, targets):
        batched = ctc(logits, targets, [9, 7], [3, 2])
        return batched + F.ctc_loss(
            logits[:, 0].log_softmax(1), targets[0], [9], [3], reduction="none"
        )

    run, graphs = compiled(step)
    assert_same_step(run, step, [param(9, 2, 5), torch.randint(1, 5, (2, 3))], **LOOSE)
    assert not leftovers(*graphs)


def test_a_sparse_gradient_runs_on_the_kernel():
    def step(weight, indices, offsets):
        return F.embedding_bag(indices, weight, offsets, sparse=True)

    run, _ = compiled(step)
    assert_same_step(run, step, [param(9, 4), torch.tensor([1, 1, 5]), torch.tensor([0, 2])])


def test_a_bad_value_raises_when_the_compiled_graph_runs():
    run, _ = compiled(lambda x, target: F.nll_loss(x, target))
    run(param(2, 3), torch.tensor([0, 2]))
    with pytest.raises(RuntimeError, match=r"nll_loss_forward.default: target out of range"):
        run(param(2, 3), torch.tensor([0, -1]))


def test_arithmetic_on_symbolic_floats_is_core_too():
    def step(x, gain):
        return x / x.shape[0] ** 0.5 * (gain / x.shape[1])

    run, graphs = compiled(step, dynamic=True)
    for rows, gain in [(3, 0.5), (7, 2.5)]:
        assert_same_step(run, step, [param(rows, 4), gain])
    assert not leftovers(*graphs)


def test_ctc_where_no_size_can_be_symbolic():
    def compiler(graph, _inputs):
        assert not leftovers(graph)
        return make_boxed_func(graph.forward)

    inputs = STEPS["ctc"][1](3)
    assert_same_step(
        aot_function(ctc, compiler, decompositions=decomps.table()), ctc, inputs, **LOOSE
    )
    on_meta = [t.to("meta") for t in inputs]
    assert torch.autograd.grad(ctc(*on_meta), on_meta[0])[0].shape == inputs[0].shape


def test_a_broadcast_mask_may_select_more_than_the_input_holds():
    run, _ = compiled(lambda x, mask: x.masked_select(mask))
    assert_same_step(run, torch.masked_select, [param(3), torch.ones(4, 3, dtype=torch.bool)])


def test_a_sparse_gradient_of_a_weighted_sum_bag():
    ids, starts = torch.tensor([1, 4, 1]), torch.tensor([0, 2])

    def bag(ids, weight, starts, scales):
        return F.embedding_bag(
            ids, weight, starts, mode="sum", sparse=True, per_sample_weights=scales
        )

    inputs = ids, torch.randn(5, 3), starts, torch.randn(3)
    assert Harness(trace=False).check(bag, *inputs) == "declined"
