import os

import pytest
import torch
from torch._decomp import core_aten_decompositions, decomposition_table, get_decompositions
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import decomps
from decomps.core.diagnostics import recording
from tests.helpers import assert_same_step, compiled, leftovers, ops_in, run_python

aten = torch.ops.aten


@torch.library.custom_op("decomps_tests::scaled", mutates_args=())
def scaled(x: torch.Tensor, factor: float = 2.0) -> torch.Tensor:
    return x * factor


scaled.register_fake(lambda x, factor=2.0: torch.empty_like(x))
SCALED = torch.ops.decomps_tests.scaled.default


def test_table_is_a_new_dict_that_holds_torchs_own():
    table = decomps.table()
    assert isinstance(table, dict)
    assert table.keys() >= set(core_aten_decompositions().keys())
    table.clear()
    assert aten._pdist_backward.default in decomps.table()


@pytest.mark.parametrize(
    "name",
    [
        aten._pdist_backward.default,
        aten._pdist_backward,
        "aten._pdist_backward.default",
        "aten::_pdist_backward",
        "torch.ops.aten._pdist_backward",
        "_pdist_backward",
    ],
    ids=str,
)
def test_keep_takes_every_spelling(name):
    for keep in (name, [name], iter([name])):
        assert decomps.table().keys() - decomps.table(keep=keep).keys() == {
            aten._pdist_backward.default
        }


def test_a_kept_op_runs_on_its_kernel():
    run, graphs = compiled(torch.pdist, decomps.table(keep=["_pdist_backward"]))
    assert_same_step(run, torch.pdist, [torch.randn(5, 3, requires_grad=True)])
    assert leftovers(*graphs) == {"aten._pdist_backward.default"}


def test_core_ops_stay_unless_lowered():
    def trace(table):
        return ops_in(make_fx(lambda x: torch.pdist(x), table)(torch.randn(5, 3)))

    assert aten._pdist_forward.default in trace(decomps.table())
    assert aten._pdist_forward.default not in trace(decomps.table(lower=[aten._pdist_forward]))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"keep": ["aten.embeding"]}, ValueError, "'aten.embeding'; did you mean aten.embedding?"),
        ({"lower": ["aten::mm.Tensr"]}, ValueError, "unknown op 'aten::mm.Tensr'; did you mean"),
        ({"keep": [""]}, ValueError, "unknown op ''"),
        ({"keep": [torch.add]}, TypeError, "is not an op"),
        ({"lower": ["aten.mul.Tensor"]}, ValueError, "aten.mul.Tensor: it has no decomposition"),
        ({"keep": "embedding", "lower": "embedding"}, ValueError, "both keep and lower"),
    ],
)
def test_bad_op_lists_are_refused(options, error, message):
    with pytest.raises(error, match=message):
        decomps.table(**options)


def test_a_custom_op_lowers_once_registered(own_registries):
    @decomps.register("decomps_tests::scaled")
    def _(x, factor=2.0):
        return x + x * (factor - 1)

    run, graphs = compiled(lambda x: scaled(x) + scaled(x, 3.0))
    torch.testing.assert_close(run(torch.ones(3)), torch.full((3,), 5.0))
    assert not leftovers(*graphs)


def test_a_declined_input_runs_on_the_kernel_and_leaves_its_reason(own_registries):
    @decomps.register(SCALED)
    def _(x, factor=2.0):
        raise decomps.Declined("not today")

    with recording() as diagnostics:
        graph = make_fx(lambda x: scaled(x), decomps.table())(torch.ones(3))
    assert ops_in(graph) == {SCALED}
    assert {op: str(why) for op, why in diagnostics.declined.items()} == {SCALED: "not today"}


def test_a_duplicate_needs_a_reason(own_registries):
    def mine(self):
        return self

    with pytest.raises(ValueError, match=r"aten.erfinv.default has a decomposition already"):
        decomps.register(aten.erfinv.default)(mine)
    decomps.register(aten.erfinv.default, replaces="mine is better")(mine)
    assert decomps.table()[aten.erfinv.default].function is mine


@pytest.mark.parametrize("function", [lambda x: x, lambda x, factor: x, lambda x, y, z: x])
def test_a_signature_must_fit_the_schema(function, own_registries):
    with pytest.raises(
        TypeError, match=r"decomps_tests.scaled.default: .* does not fit the schema"
    ):
        decomps.register(SCALED)(function)
    assert SCALED not in decomps.table()


def test_a_misfit_suggests_the_overload_that_it_fits(own_registries):
    with pytest.raises(TypeError, match=r"did you mean aten.squeeze.default"):
        decomps.register(aten.squeeze.dims)(lambda self: self)


def test_a_core_op_takes_a_user_s_entry_without_a_reason(own_registries):
    decomps.register(aten.relu.default)(lambda self: self * (self > 0))
    assert not decomps.table(lower="relu")[aten.relu.default].is_builtin
    with pytest.raises(ValueError, match="has a decomposition already"):
        decomps.register(aten.relu.default)(lambda self: self)


def test_an_in_place_op_is_refused(own_registries):
    with pytest.raises(ValueError, match=r"must be functional; did you mean aten.relu"):
        decomps.register(aten.relu_.default)(lambda self: self)


def test_install_and_uninstall():
    before = dict(decomposition_table)
    x = torch.randn(5, 3)
    decomps.install()
    decomps.install()
    try:
        assert set(get_decompositions([aten._pdist_backward])) == {aten._pdist_backward.default}
        assert torch.pdist(x).shape == (10,)
        with FakeTensorMode():  # an entry that declines must not have become a shape function
            ids = torch.zeros(2, dtype=torch.int64)
            assert aten.embedding_dense_backward(ids[:, None], ids, 4, -1, True).shape == (4, 1)
    finally:
        decomps.uninstall()
    decomps.uninstall()
    assert decomposition_table == before


@pytest.mark.slow
def test_install_leaves_inductor_and_forward_mode_working():
    code = """
        import torch, decomps
        decomps.install()
        import torch._inductor.lowering
        x, target = torch.randn(3, 4), torch.tensor([0, 1, 2])
        gradient = torch.func.grad(lambda x: torch.nn.functional.cross_entropy(x, target))
        assert torch.func.jvp(gradient, (x,), (x,))[1].shape == x.shape
    """
    run_python(code, env={**os.environ, "CI": "true"})


def test_importing_is_silent_and_leaves_the_compiler_unloaded():
    code = """
        import sys, torch
        before = set(sys.modules)
        import metas, decomps
        added = {name.split(".")[0] for name in set(sys.modules) - before}
        assert added <= {"metas", "decomps", "torch", *sys.stdlib_module_names}, added
        assert "torch._dynamo" not in sys.modules
    """
    done = run_python(code)
    assert done.stdout + done.stderr == ""


@pytest.mark.slow
def test_an_entry_that_does_not_fit_warns_is_listed_and_leaves_the_op_on_its_kernel():
    code = """
        import pytest, torch
        op = torch.ops.aten.celu.default
        schema = "aten::celu(Tensor self, Scalar alpha=1., int new=0) -> Tensor"
        op._schema = torch._C.parse_schema(schema)
        import decomps, metas
        with pytest.warns(RuntimeWarning, match="aten.celu.default: decomposition skipped"):
            table = decomps.table()
        (row,) = [row for row in metas.status() if row.state == "skipped"]
        assert (row.op, row.kind) == (str(op), "decomposition") and "does not fit" in row.reason
        assert table[op](torch.ones(2)) is NotImplemented
    """
    run_python(code)
