import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import metas
from metas import registry
from metas.compat.versions import RELEASE
from tests.helpers import run_python

aten = torch.ops.aten


def test_status_tells_why_a_meta_replaces_torchs():
    rows = {(row.op, row.kind): row for row in metas.status()}
    assert {row.state for row in rows.values()} == {"installed"}
    assert "prefers lengths to offsets" in str(rows["aten.segment_reduce.default", "meta"])
    assert rows["aten._ctc_loss_backward.default", "meta"].reason is None


@pytest.mark.skipif(RELEASE > (2, 13), reason="later releases have gained some of their own")
def test_every_replacement_has_a_reason_of_its_own():
    assert [row.op for row in metas.status() if row.reason == registry.NEWER_IN_TORCH] == []


@pytest.mark.slow
def test_uninstall_brings_torchs_metas_back():
    code = """
        import torch
        from torch._decomp import meta_table
        from torch._subclasses.fake_tensor import FakeTensorMode

        def segments():
            def count(device):
                ones = torch.ones(4, dtype=torch.int64, device=device)
                data = torch.empty(5, device=device)
                return len(torch.segment_reduce(data, "sum", lengths=ones[:2], offsets=ones))
            with FakeTensorMode():
                on_fake = count("cpu")
            return on_fake, count("meta")

        stock, before = segments(), dict(meta_table)
        import metas
        for _ in range(2):
            metas.install()
            assert segments() == (3, 3)
            metas.uninstall()
            metas.uninstall()
            assert segments() == stock and meta_table == before
            assert {row.state for row in metas.status()} == {"uninstalled"}
    """
    done = run_python(code)
    assert done.stdout + done.stderr == ""


def test_a_custom_op_gets_a_meta(own_registries):
    library = torch.library.Library("metas_tests", "FRAGMENT")
    library.define("doubled(Tensor x) -> Tensor")
    metas.register("metas_tests::doubled")(lambda x: x.new_empty(2 * len(x)))
    assert torch.ops.metas_tests.doubled(torch.empty(3, device="meta")).shape == (6,)
    with FakeTensorMode():
        assert torch.ops.metas_tests.doubled(torch.empty(4)).shape == (8,)


@pytest.mark.parametrize(
    ("op", "function", "message"),
    [
        ("aten.segment_reduse", None, "did you mean aten.segment_reduce"),
        ("aten._pdist_forward", lambda self, p=2: self, "has a meta registered already"),
        ("aten.tanh.default", lambda self: self, "give the reason with replaces="),
        ("aten.tanh.default", lambda: None, "does not fit the schema"),
        ("aten.pdist", lambda self, p=2: self, "is a composite"),
    ],
)
def test_bad_registrations_are_refused(op, function, message, own_registries):
    with pytest.raises((ValueError, TypeError), match=message):
        metas.register(op)(function)


def test_an_op_that_this_torch_lacks_is_skipped_and_shown(monkeypatch):
    monkeypatch.setattr(registry, "_skipped", [])
    with pytest.warns(registry.CompatibilityWarning, match="aten.long_gone: meta skipped"):
        registry.meta("aten.long_gone")(lambda self: self)
    (row,) = [row for row in metas.status() if row.state == "skipped"]
    assert row.op == "aten.long_gone"
    assert "unknown op" in row.reason


@pytest.mark.parametrize("mode", range(3))
def test_bags_train_on_the_meta_device(mode):
    weight = torch.empty(9, 4, device="meta", requires_grad=True)
    indices, offsets = (torch.empty(n, dtype=torch.int64, device="meta") for n in (7, 3))
    scales = torch.empty(7, device="meta", requires_grad=True) if mode == 0 else None
    output, offset2bag, *_ = aten._embedding_bag(
        weight, indices, offsets, False, mode, False, scales
    )
    output.sum().backward()
    assert (output.shape, weight.grad.shape) == ((3, 4), (9, 4))
    assert len(offset2bag) == (0 if mode == 0 else 7)
    assert scales is None or scales.grad.shape == (7,)


def test_a_user_may_replace_a_meta_that_we_only_guard(monkeypatch):
    guard = registry.records[aten.silu.default, "amendment"]
    monkeypatch.setattr(registry, "records", dict(registry.records))
    metas.register(aten.silu.default, replaces="a test")(lambda self: self.new_empty(7))
    try:
        assert aten.silu(torch.empty(3, device="meta")).shape == (7,)
    finally:
        registry.records[aten.silu.default, "meta"].uninstall()
        guard.install()
