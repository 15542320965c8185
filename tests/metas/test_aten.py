"""The metas of ops that have no entry, and the ops that have no meta."""

import re

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from decomps.core import registry
from decomps.core.tensors import tensors_in
from decomps.testing.tracing import on_fake
from decomps.verify import layouts
from decomps.verify.calls import Call
from metas import registry as meta_registry
from metas import schemas
from metas.compat import dispatcher
from tests.metas.calls import WITHOUT_ENTRIES


@pytest.mark.parametrize("name", WITHOUT_ENTRIES)
def test_metas_of_ops_without_an_entry_describe_their_kernels(name):
    (op,) = schemas.functional_overloads(name)
    for arguments in WITHOUT_ENTRIES[name]:
        each = Call(op, *arguments)
        try:
            want = each(*each.tensors)
        except RuntimeError:
            with pytest.raises(RuntimeError, match=re.escape(f"{op}: ")):
                on_fake(each)
        else:
            pairs = zip(tensors_in(on_fake(each)), tensors_in(want), strict=True)
            assert not any(layouts.layout_difference(*pair) for pair in pairs), each


def test_every_meta_has_samples():
    tested = {op for name in WITHOUT_ENTRIES for op in schemas.functional_overloads(name)}
    ours = {op for op, kind in meta_registry.records if kind in ("meta", "amendment")}
    in_place = {op for op in ours if op._opname.endswith("_")}  # tests/test_invalid.py has those
    assert sorted(map(str, ours - tested - in_place - set(registry.entries()))) == []


NO_META = {
    "not dense": r"sparse|nested|mkldnn|_spdiags",
    "quantized, which fake tensors cannot be": r"quantize",
    "returns no tensor": r"^(equal|is_set_to)$",
    "exists only for torch's own tests": r"^_test_|^_foobar$",
    "its size is that of a file": r"^from_file$",
    "only fake tensors can tell the size": r"^(_unique2?|bincount)$",
}


def test_what_remains_without_a_meta():
    keys = [
        "Meta",
        *(
            f"Composite{k}"
            for k in ("ImplicitAutograd", "ExplicitAutograd", "ExplicitAutogradNonFunctional")
        ),
    ]
    names = (
        n if "." in n else f"{n}.default" for n in dispatcher.op_names() if n.startswith("aten::")
    )
    ops = [op for name in names for op in schemas.overloads(name) if not op._schema.is_mutable]
    bare = {
        op._opname
        for op in ops
        if dispatcher.has_kernel(op, "CPU") and not any(dispatcher.has_kernel(op, k) for k in keys)
    }
    assert sorted(n for n in bare if not any(re.search(p, n) for p in NO_META.values())) == []


def test_a_size_from_data_still_breaks_the_graph_unless_asked_for():
    shape_env = ShapeEnv(allow_dynamic_output_shape_ops=False)
    with (
        FakeTensorMode(shape_env=shape_env),
        pytest.raises(torch._subclasses.fake_tensor.DynamicOutputShapeException),
    ):
        torch.unique_consecutive(torch.ones(3))


@pytest.mark.parametrize("name", ["embedding_renorm", "embedding_renorm_"])
def test_renorm_checks_its_arguments_in_place_too(name):
    op, weight = getattr(torch.ops.aten, name), torch.empty(5, 3, device="meta")
    indices = torch.empty(2, dtype=torch.int64, device="meta")
    assert (op(weight, indices, 1.0, 2.0) is weight) == name.endswith("_")
    for bad in [(weight, indices.float()), (weight[0], indices)]:
        with pytest.raises(RuntimeError, match=name):
            op(*bad, 1.0, 2.0)
