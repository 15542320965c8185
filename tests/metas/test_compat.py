"""Each change to torch does its job, acts only where it should, and can be undone."""

import inspect
import pkgutil
import sys
import threading

import pytest
import torch
import torch.nn.functional as F
from torch._decomp import core_aten_decompositions, decomposition_table
from torch.fx.experimental.proxy_tensor import make_fx

import decomps
from decomps.core import graphs
from metas import registry
from metas.compat import aot, importing, patching
from tests.helpers import compiled, leftovers, run_python, stock_torch

PATCHES = aot.patches(lambda graph: None, lambda table, op: None)


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.name)
def test_a_patch_finds_its_function_and_gives_it_back(patch):
    undo = patch.apply()
    module = pkgutil.resolve_name(patch.owner)
    original = getattr(module, patch.name).__wrapped__
    undo()
    assert getattr(module, patch.name) is original
    firsts = {"create_aot_state": "stack", "_get_effect": "op", "maybe_handle_decomp": "proxy_mode"}
    first = firsts.get(patch.name, "module")
    assert patch.name == "_op" or next(iter(inspect.signature(original).parameters)) == first


def test_a_patch_whose_function_has_moved_warns(monkeypatch):
    moved = aot.Patch("torch._ops", "long_gone", print, "it is needed")
    monkeypatch.setattr(aot, "patches", lambda *_: [moved])
    monkeypatch.setattr(registry, "_skipped", [])
    with pytest.warns(registry.CompatibilityWarning, match="torch._ops.long_gone: patch skipped"):
        decomps.table()


def targets(table, step, **options):
    torch._dynamo.reset()
    run, traced = compiled(step, table, **options)
    run((torch.eye(3) + 0.1).requires_grad_()).sum().backward()
    return {str(node.target) for graph in traced for node in graph.graph.nodes}


@pytest.mark.parametrize(
    ("step", "dynamic", "left"),
    [
        (torch.linalg.cholesky, False, "with_effects"),
        (lambda x: F.mse_loss(x, 2 * x) / x.shape[0] ** 0.5, True, "prims.convert_element_type"),
    ],
    ids=["effects", "scalars"],
)
def test_a_patch_acts_on_our_table_alone(step, dynamic, left):
    ours = decomps.table()
    assert not any(left in name for name in targets(ours, step, dynamic=dynamic))
    assert any(left in name for name in targets(core_aten_decompositions(), step, dynamic=dynamic))


STOCK_STEPS = {
    "nearest": lambda x: F.interpolate(x, scale_factor=2),
    "nearest-exact": lambda x: F.interpolate(x, (5, 7), mode="nearest-exact"),
    "affine_grid": lambda x: F.affine_grid(x[0, :, :2, :3], [2, 1, 3, 4], align_corners=False),
    "multilabel": lambda x: F.multilabel_margin_loss(x[0, 0], x[0, 0].long() % 3),
}


@pytest.mark.parametrize("step", STOCK_STEPS.values(), ids=STOCK_STEPS)
def test_the_metas_leave_stock_graphs_alone(step):
    def stock_graphs():
        torch._dynamo.reset()
        run, traced = compiled(step, {})
        run(torch.ones(1, 2, 4, 4, requires_grad=True)).sum().backward()
        return [graphs.as_text(graph) for graph in traced]

    with_metas = stock_graphs()
    with stock_torch():
        assert stock_graphs() == with_metas


def test_our_table_gets_the_kernel_s_pixels_through_every_front_end():
    def step(x):
        return F.interpolate(x, scale_factor=1.25)

    x = torch.randn(1, 2, 3, 3)
    torch.testing.assert_close(compiled(step)[0](x), step(x))
    graph = make_fx(step, decomps.table(), tracing_mode="symbolic")(x)
    torch.testing.assert_close(graph(x), step(x))
    assert not leftovers(graph)


@pytest.mark.slow
def test_after_uninstall_torch_is_as_it_was():
    code = """
        import sys, torch
        import torch._inductor.lowering, torch._decomp.decompositions_for_jvp
        from torch._subclasses.fake_impls import op_implementations_dict
        sys.modules["fbgemm_gpu"] = None
        names = ["aot_autograd", "_aot_autograd.graph_compile"]
        modules = [sys.modules[f"torch._functorch.{name}"] for name in names]
        modules.append(sys.modules["torch._higher_order_ops.effects"])
        check = torch.ops.aten._assert_async.msg
        ops = list(torch._decomp.meta_table)

        def state():
            tables = [torch._decomp.decomposition_table, torch._decomp.meta_table]
            tables += [op_implementations_dict, *map(vars, modules), *(o.py_kernels for o in ops)]
            allowed = set(torch._inductor.lowering.FALLBACK_ALLOW_LIST)
            return [dict(table) for table in tables], list(sys.meta_path), allowed, check._op

        before = state()
        import decomps, metas
        decomps.table(), decomps.install()
        assert state() != before
        decomps.uninstall(), metas.uninstall()
        assert state() == before
    """
    run_python(code)


def test_installing_from_several_threads_can_be_undone():
    decomps.install(), decomps.uninstall()
    before, interval = dict(decomposition_table), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for _ in range(10):
            threads = [threading.Thread(target=decomps.install) for _ in range(4)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
            decomps.uninstall()
    finally:
        sys.setswitchinterval(interval)
    assert decomposition_table == before


def test_an_undo_spares_what_another_library_has_set_since():
    table = {"op": "torch"}
    undo = patching.assign(table, "op", "ours")
    table["op"] = "theirs"
    undo()
    assert table == {"op": "theirs"}


def test_an_attribute_that_has_moved_is_an_error():
    with pytest.raises(AttributeError), patching.patched(torch, long_gone=1):
        pass


def test_a_callback_follows_the_import(tmp_path, monkeypatch):
    (tmp_path / "late_module.py").write_text("VALUE = 3")
    monkeypatch.syspath_prepend(tmp_path)
    seen, finders = [], list(sys.meta_path)
    undo = importing.after_import(
        "late_module", lambda: seen.append(sys.modules["late_module"].VALUE)
    )
    __import__("late_module")
    undo()
    assert (seen, sys.meta_path) == ([3], finders)
