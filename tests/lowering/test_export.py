"""Programs that `decomps.lower` must take, and what it must keep of them."""

import io
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export.experimental import _export_forward_backward
from torch.fx.experimental.proxy_tensor import make_fx

import decomps
from tests.helpers import Function, leftovers

aten = torch.ops.aten


def lowered(function, *inputs, **options):
    program = torch.export.export(Function(function), inputs)
    before = program.graph_module.print_readable(False)
    result = decomps.lower(program, **options)
    assert program.graph_module.print_readable(False) == before
    assert not leftovers(result.graph_module)
    return result.module()


@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: torch.einsum("ij,jk->ik", a, b),
        lambda a, b: torch.tensordot(a, b, 1),
        lambda a, b: torch.linalg.multi_dot([a, b, a]),
        lambda a, b: torch.linalg.matrix_power(a, 3),
        lambda a, b: torch.inner(F.linear(a, b), b.bfloat16()),
        lambda a, b: torch.einsum("ij,jk->ik", F.linear(a, b), b),
        lambda a, b: torch.cdist(a, b, compute_mode="use_mm_for_euclid_dist"),
    ],
    ids=["einsum", "tensordot", "multi_dot", "matrix_power", "inner", "mixed", "stays float32"],
)
def test_composites_keep_an_autocast_region(product):
    def step(a, b):
        with torch.autocast("cpu", torch.bfloat16):
            inside = product(a, b)
        return inside, torch.einsum("ij,jk->ik", a, b)

    inputs = torch.randn(4, 4), torch.randn(4, 4)
    torch.testing.assert_close(lowered(step, *inputs)(*inputs), step(*inputs))


def test_a_joint_graph_with_attention_has_the_right_gradients():
    class Attention(nn.Linear):
        def forward(self, x):
            q = super().forward(x)
            return F.scaled_dot_product_attention(q, q.cos(), q, is_causal=True).sin().mean()

    model, x = Attention(4, 4), torch.randn(2, 2, 5, 4)
    program = decomps.lower(_export_forward_backward(torch.export.export(model, (x,))))
    _, *got = program.graph_module(*model.parameters(), x)
    torch.testing.assert_close(got, list(torch.autograd.grad(model(x), [*model.parameters()])))


MASK = torch.tensor([True, False, True, True])


def in_a_branch(x):
    def inner(x):
        return torch.cond(x[0, 0] > 0, lambda y: y + torch.tensor([4.0, 3, 2, 1]), torch.sin, (x,))

    return torch.cond(x.sum() > 0, inner, lambda x: x * torch.tensor([1.0, 2, 3, 4]), (x,))


def in_a_loop(x):
    def body(i, x):
        return i + 1, x * torch.tensor([1.0, 2, 3, 4])

    return torch.while_loop(lambda i, x: i < 3, body, (torch.tensor(0), x))[1]


@pytest.mark.parametrize(
    "step",
    [lambda x: (x[MASK], x.T[MASK], x[:, MASK].sum()), in_a_branch, in_a_loop],
    ids=["mask", "branch", "loop"],
)
def test_constants(step):
    x = torch.rand(4, 4)
    run = lowered(step, x)
    for each in (x, -x, x - x[0, 0] * torch.eye(4)):
        torch.testing.assert_close(run(each), step(each))


@pytest.mark.parametrize(
    "reduce",
    [
        lambda x: x.softmax(0),
        lambda x: x.log_softmax(0),
        lambda x: x.logsumexp(0),
        lambda x: x.cumsum(0),
        lambda x: x.any(0),
        lambda x: x.sort(stable=True, dim=0)[0],
        lambda x: F.layer_norm(x, [4]),
        lambda x: torch.linalg.vector_norm(x, math.inf, 1),
        lambda x: F.mse_loss(x, 2 * x, reduction="sum"),
    ],
    ids=["softmax", "log_softmax", "logsumexp", "cumsum", "any", "sort", "norm", "max norm", "mse"],
)
def test_a_size_from_data_may_be_zero(reduce):
    def step(x, mask):
        return reduce(x[mask])

    x, core = torch.randn(4, 4), ["_softmax", "_log_softmax", "native_layer_norm", "any"]
    run = lowered(step, x, MASK, lower=core)
    for mask in (MASK, MASK & False):
        torch.testing.assert_close(run(x, mask), step(x, mask))


@pytest.mark.parametrize(
    "backward",
    [
        aten.silu_backward,
        aten.mish_backward,
        lambda g, x: torch.cond(x.sum() > 0, aten.silu_backward, torch.mul, (g, x)),
    ],
    ids=["silu", "mish", "in a branch"],
)
def test_a_composite_that_has_a_kernel_is_lowered(backward):
    rows = {0: torch.export.Dim("rows")}
    inputs = torch.randn(3, 4), torch.randn(3, 4)
    program = torch.export.export(Function(backward), inputs, dynamic_shapes=((rows, rows),))
    file = io.BytesIO()
    torch.export.save(decomps.lower(program), file)
    program = torch.export.load(file)
    assert not leftovers(program.graph_module)
    inputs = torch.randn(7, 4), torch.randn(7, 4) + 1
    torch.testing.assert_close(program.module()(*inputs), backward(*inputs))


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact", "bilinear", "bicubic"])
def test_an_exported_gradient_of_resizing(mode):
    def gradient(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(F.interpolate(x, (7, 3), mode=mode).square().sum(), x)[0]

    x = torch.randn(2, 3, 4, 5)
    graph = make_fx(gradient)(x)
    assert "d_backward" in graph.code
    torch.testing.assert_close(lowered(graph, x)(x), gradient(x))


def test_a_factor_that_leaves_the_size_as_it_is_stays_on_the_kernel():
    step = Function(lambda grad: aten.upsample_nearest1d_backward(grad, [3], [1, 1, 3], 1.25))
    grad = torch.randn(1, 1, 3)
    with pytest.warns(decomps.LeftoverWarning, match="the kernels disagree"):
        program = decomps.lower(torch.export.export(step, (grad,)))
    assert torch.equal(program.module()(grad), step(grad))


def test_check_judges_the_program_that_lower_returns():
    program = torch.export.export(nn.Linear(4, 3), (torch.randn(2, 4),))
    inputs = program.example_inputs[0]
    assert decomps.check(program, inputs).ok
    # Only export applies the entry of a composite.
    table = decomps.table() | {aten.linear.default: lambda x, weight, bias: x @ weight.T}
    report = decomps.check(program, inputs, table)
    assert (list(report.differences), report.culprits) == (["output"], [aten.linear.default])
