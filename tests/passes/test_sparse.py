"""Sparse tensors within a model whose inputs and outputs are dense."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn, sparse
from torch.export import Dim, export
from torch.testing import assert_close

import decomps
from tests.helpers import leftovers, needs
from tests.training.twins import assert_trains_as_eager

pytestmark = pytest.mark.filterwarnings("ignore:Sparse (invariant checks|CS. tensor support)")

# Unsorted, with a place that occurs twice, and an empty row.
EDGES = torch.tensor([[3, 1, 1, 0, 3, 1, 0], [1, 0, 4, 3, 1, 2, 2]])
OTHER_EDGES = torch.tensor([[2, 2, 2, 0, 1, 2, 0], [4, 4, 0, 3, 1, 4, 3]])


def coo(e, w):
    return torch.sparse_coo_tensor(e, w, (4, 5))


def csr(e, w, layout=torch.sparse_csr):
    starts, plain = torch.tensor([0, 3, 3, 5, 7]), torch.tensor([0, 2, 4, 1, 2, 0, 3])
    if layout == torch.sparse_csr:
        return torch.sparse_csr_tensor(starts, plain, w, (4, 5))
    return torch.sparse_csc_tensor(starts.int(), plain.int(), w, (5, 4))


def batched(e, w):
    return torch.sparse_coo_tensor(torch.cat([e[1:] % 2, e]), w, (2, 4, 5))


def hybrid(e, w, x):
    return torch.sparse_coo_tensor(e, w[:, None] * x[0], (4, 5, x.shape[1]))


def normalised(e, w, x):
    a = coo(e, w).coalesce()
    degree = sparse.sum(a.abs(), 1).to_dense()
    values = a.values() / degree[a.indices()[0]] / a.values().shape[0]
    return sparse.mm(coo(a.indices(), values), x)


TRAINED = {
    "sparse.mm": lambda e, w, x: sparse.mm(coo(e, w), x),
    "mm": lambda e, w, x: torch.mm(coo(e, w).coalesce(), x),
    "transposed": lambda e, w, x: coo(e, w).t() @ (coo(e, w) @ x),
    "dense first": lambda e, w, x: x[:4].T @ coo(e, w),
    "sparse.addmm": lambda e, w, x: sparse.addmm(x[:4], coo(e, w), x, beta=0.5, alpha=2),
    "addmm": lambda e, w, x: torch.addmm(x[0], coo(e, w), x, alpha=-1),
    "to_dense": lambda e, w, x: coo(e, w).to_dense() @ x,
    "hybrid": lambda e, w, x: hybrid(e, w, x).to_dense(),
    "sums": lambda e, w, x: sparse.sum(coo(e, w), 0).to_dense() @ x + sparse.sum(coo(e, w)),
    "hybrid sums": lambda e, w, x: sparse.sum(hybrid(e, w, x), (0, 1)),
    "scaled": lambda e, w, x: sparse.mm(-coo(e, w) * 3 / 2, x),
    "added": lambda e, w, x: sparse.mm(coo(e, w) + coo(e.flip(1), w), x),
    "added to dense": lambda e, w, x: x[:, :1].T.expand(4, 5) + coo(e, w),
    "softmax": lambda e, w, x: sparse.mm(sparse.softmax(coo(e, w), 1), x),
    "log_softmax": lambda e, w, x: sparse.log_softmax(coo(e, w), 0).to_dense() @ x,
    "entries": lambda e, w, x: coo(e, w).coalesce().values().sin().sum() * x,
    "to_sparse": lambda e, w, x: sparse.mm(x.relu().to_sparse().t(), x) * w[0],
    "csr": lambda e, w, x: csr(e, w) @ x,
    "csr mean": lambda e, w, x: sparse.mm(csr(e, w), x, "mean"),
    "csr amax": lambda e, w, x: sparse.mm(csr(e, w), x, "amax"),
    "csr amin": lambda e, w, x: sparse.mm(csr(e, w), x, "amin"),
    "sampled": lambda e, w, x: sparse.sampled_addmm(csr(e, w), x[:4], x.T, beta=2).to_dense(),
}
# Eager has no gradient for the values of these.
CASES = TRAINED | {
    "mv": lambda e, w, x: torch.mv(coo(e, w), x[:, 0]) + coo(e, w) @ x[:, 1],
    "addmv": lambda e, w, x: torch.addmv(x[:4, 0] / 0, csr(e, w), x[:, 1], beta=0),
    "bmm": lambda e, w, x: torch.bmm(batched(e, w), torch.stack([x, x.cos()])),
    "linear": lambda e, w, x: F.linear(x.T, csr(e, w), x[:4, 0]),
    "csc": lambda e, w, x: csr(e, w, torch.sparse_csc).t() @ x,
    "to_csr": lambda e, w, x: coo(e, w).to_sparse_csr() @ x,
    "csr parts": lambda e, w, x: torch.cat(
        [(a := coo(e, w).to_sparse_csr()).crow_indices(), a.col_indices(), a.values()]
    ),
    "times dense": lambda e, w, x: (coo(e, w) * x[:, 0]).to_dense(),
    "masked": lambda e, w, x: (x[:4] @ x.T).sparse_mask(coo(e, w).coalesce()).to_dense(),
    "sum": lambda e, w, x: coo(e, w).sum(1).to_dense() + coo(e, w).sum(),
    "not linear": lambda e, w, x: (coo(e, w).relu() + coo(e, w).pow(2).sin()).to_dense(),
    "cast": lambda e, w, x: coo(e, w).double() @ x.double(),
    "bfloat16": lambda e, w, x: coo(e, w.round().bfloat16()) @ x.round().bfloat16(),
    "integers": lambda e, w, x: coo(e, (3 * w).long()) @ (3 * x).long(),
    "truncated": lambda e, w, x: coo(e, w.abs() % 0.4 + 0.5).coalesce().to(torch.int32).to_dense(),
    "booleans": lambda e, w, x: coo(e, w > 0).to_dense(),
    "no entries": lambda e, w, x: coo(e[:, :0], w[:0]) @ x,
    "checked": lambda e, w, x: torch.sparse_coo_tensor(e, w, (4, 5), check_invariants=True) @ x,
    "normalised": normalised,
}


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, e, w, x):
        return self.function(e, w, x)


class Trained(Call):
    def __init__(self, function):
        super().__init__(function)
        self.w, self.x = map(nn.Parameter, inputs()[1:])

    def forward(self, e):
        return self.function(e, self.w, self.x).sin().sum()


def inputs(edges=EDGES, width=3):
    return edges, torch.randn(edges.shape[1]), torch.randn(5, width)


def lowered(function, *args, **options):
    program = decomps.lower(export(Call(function), args, **options))
    assert not leftovers(program.graph_module)
    return program


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_lowers_to_eager_s_values(name):
    run = lowered(CASES[name], *inputs()).module()
    for args in (inputs(), inputs(OTHER_EDGES)):
        assert_close(run(*args), CASES[name](*args))


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINED)
def test_trains_as_eager(name):
    assert_trains_as_eager(Trained(TRAINED[name]), [(EDGES,), (OTHER_EDGES,)])


def test_a_lowered_product_has_gradients():
    e, *floats = inputs()
    run = lowered(CASES["sparse.mm"], e, *floats).module()
    floats = [t.requires_grad_() for t in floats]
    got, want = (f(e, *floats).sin().sum() for f in (run, CASES["to_dense"]))
    assert_close(torch.autograd.grad(got, floats), torch.autograd.grad(want, floats))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sparse.mm", "transposed", "softmax", "normalised"])
def test_the_number_of_entries_and_the_width_may_vary(name):
    entries = Dim("entries")
    shapes = ({1: entries}, {0: entries}, {1: Dim("width")})
    run = lowered(CASES[name], *inputs(), dynamic_shapes=shapes).module()
    args = inputs(torch.cat([EDGES, OTHER_EDGES], 1), width=6)
    assert_close(run(*args), CASES[name](*args))


class Graph(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, e, w, x):
        a = torch.sparse_coo_tensor(e, w * self.layer.bias[0], (x.shape[0], x.shape[0]))
        assert a.is_sparse
        return sparse.mm(a, self.layer(x)).tanh().mean()


def test_a_step_takes_graphs_of_any_size():
    larger = (2 * EDGES.repeat(1, 2), torch.randn(14), torch.randn(9, 3))
    shapes = ({1: Dim.DYNAMIC}, {0: Dim.DYNAMIC}, {0: Dim.DYNAMIC})
    assert_trains_as_eager(Graph(), [inputs(), larger], dynamic_shapes=shapes)


def test_the_work_follows_the_entries():
    def product(e, w, x):
        return torch.sparse_coo_tensor(e, w, (10**4, 10**4)) @ x

    program = lowered(product, *inputs()[:2], torch.randn(10**4, 2))
    values = [node.meta.get("val") for node in program.graph.nodes]
    assert max(t.numel() for t in values if isinstance(t, torch.Tensor)) < 3 * 10**4


@pytest.mark.parametrize("index", [5, -1])
def test_an_index_out_of_range_is_refused(index):
    e, w, x = inputs(EDGES.clone())
    run = lowered(CASES["sparse.mm"], e, w, x).module()
    e[1, 2] = index
    with pytest.raises(RuntimeError, match="indices out of range"):
        run(e, w, x)


def test_offsets_that_fall_are_refused():
    def product(starts, w, x):
        return torch.sparse_csr_tensor(starts, torch.arange(3), w, (3, 5)) @ x

    args = (torch.randn(3), torch.randn(5, 2))
    run = lowered(product, torch.tensor([0, 1, 2, 3]), *args).module()
    with pytest.raises(RuntimeError, match="crow_indices must not decrease"):
        run(torch.tensor([0, 2, 1, 3]), *args)


def test_without_a_target_such_an_op_stays_on_its_kernel():
    def product(e, w, x):
        return (coo(e, w) * coo(e, w)).to_dense()

    given = inputs()
    with pytest.warns(decomps.LeftoverWarning) as caught:
        program = decomps.lower(export(Call(product), given))
    assert any("product of two sparse tensors" in str(each.message) for each in caught)
    assert_close(program.module()(*given), product(*given))


def test_an_op_without_a_dense_form_is_named():
    def square(e, w, x):
        return sparse.mm(coo(e, w), coo(e, w).t()).to_dense()

    with pytest.raises(decomps.LoweringError, match="one sparse and one dense matrix"):
        decomps.lower(export(Call(square), inputs()), target="minimal")
    with pytest.raises(ValueError, match="one sparse and one dense matrix"):
        decomps.training_step(Trained(square), (EDGES,))


def test_export_does_not_take_the_number_of_entries_for_0():
    with pytest.raises(RuntimeError, match="cannot tell this number"):
        export(Call(lambda e, w, x: x * coo(e, w).coalesce()._nnz()), inputs())


class Fixed(nn.Module):
    def __init__(self, layout):
        super().__init__()
        self.register_buffer("a", coo(*inputs()[:2]).to_sparse(layout=layout))
        self.layer = nn.Linear(3, 2)

    def forward(self, x):
        return (self.a @ self.layer(x)).sin().sum()


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
def test_a_sparse_buffer_becomes_constants(layout):
    model, x = Fixed(layout), torch.randn(5, 3)
    program = decomps.lower(export(model, (x,)))
    assert not leftovers(program.graph_module)
    assert_close(program.module()(x), model(x))
    step = decomps.training_step(model, x)
    gradient = step.program.module()(step.state, x)[2]["layer.weight"]
    assert_close(gradient, torch.autograd.grad(model(x), model.layer.weight)[0])


def test_a_sparse_parameter_is_refused_in_a_step():
    model = Fixed(torch.sparse_coo)
    model.a = nn.Parameter(copy.deepcopy(model.a))
    with pytest.raises(ValueError, match="the parameter a is sparse"):
        decomps.training_step(model, torch.randn(5, 3))


def several(e, w, x):
    return torch.cat([CASES[name](e, w, x) for name in ("sparse.mm", "csr amax", "transposed")])


@pytest.mark.slow
@pytest.mark.parametrize(
    "target",
    [pytest.param(name, marks=needs(name)) for name in ("onnxruntime", "executorch", "iree")],
)
def test_runs_and_trains_on(target):
    report = decomps.check(Call(several), inputs(), target=target)
    assert report.ok, report
    model = Graph()
    step = decomps.training_step(model, inputs(), torch.optim.SGD(model.parameters(), lr=0.1))
    report = decomps.check(step, [inputs(), inputs(OTHER_EDGES)], target=target)
    assert report.ok, report


@pytest.mark.slow
@needs("onnxruntime")
def test_coalescing_runs_on_onnx_runtime():
    def twice(e, w, x):
        return normalised(e, w, x) + CASES["softmax"](e, w, x)

    report = decomps.check(Call(twice), inputs(), target="onnxruntime")
    assert report.ok, report
