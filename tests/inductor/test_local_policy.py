"""The file of `decomps tune`, and the choices that follow from it. Nothing is compiled here."""

import dataclasses
import json

import pytest
import torch

from decomps.core import graphs
from decomps.inductor import caching, policy, table
from decomps.inductor.policy import local as local_policy
from decomps.inductor.policy.row import Row
from tests.helpers import ops_in

OPS = ("aten.segment_reduce", "aten._segment_reduce_backward")
SLOW = Row(
    OPS, "reduce=sum|mean", "cpu", "float32", 1, True, 64, 256_000, 1.0, None, 9.0, 1.0, True
)


def text_with(*rows):
    return local_policy.text({local_policy.this_machine(): list(rows)})


def changed(**changes):
    content = json.loads(text_with(SLOW))
    content["machines"][local_policy.this_machine()][0].update(changes)
    return json.dumps(content)


def keeps_kernel(rows=4000, width=64, dtype=torch.float32):
    def step(x, lengths):
        return torch.segment_reduce(x, "sum", lengths=lengths, unsafe=True)

    inputs = [torch.ones(rows, width, dtype=dtype), torch.full((rows // 10,), 10)]
    graph = graphs.trace(step, inputs, table.plan((), ()).table)
    return torch.ops.aten.segment_reduce.default in ops_in(graph)


def test_a_local_row_decides_only_the_calls_that_are_like_it(policy_file):
    policy_file.write_text(text_with(SLOW))
    assert keeps_kernel()
    assert keeps_kernel(rows=9000, width=48)
    assert not keeps_kernel(width=256)
    assert not keeps_kernel(rows=100_000)
    assert not keeps_kernel(dtype=torch.bfloat16)


def test_a_row_for_other_threads_decides_nothing(policy_file):
    policy_file.write_text(text_with(dataclasses.replace(SLOW, threads=8)))
    assert not keeps_kernel()


def test_a_local_row_opens_a_dtype_that_has_no_default(policy_file):
    policy_file.write_text(changed(dtype="float64", ours_ms=0.5))
    assert not keeps_kernel(dtype=torch.float64)
    assert keeps_kernel(width=8, dtype=torch.float64)


def test_a_local_row_decides_the_scatters(policy_file):
    policy_file.write_text(changed(ops=[policy.SCATTER], kernel_ms=None, inductor_ms=1))
    assert not policy.serial_scatters()


def test_the_file_is_in_the_cache_key(policy_file):
    tags = set()
    for text in (text_with(), text_with(SLOW), changed(ours_ms=0.5)):
        policy_file.write_text(text)
        policy.rows.cache_clear()
        tags.add(caching.tag(table.plan((), ())))
    assert len(tags) == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_opens_as_an_editor_saves_it(policy_file, encoding):
    text = """{"version": 1, "machines": {"MACHINE": [{
        "ops": ["aten.segment_reduce", "aten._segment_reduce_backward"], "when": "reduce=sum|mean",
        "device": "cpu", "dtype": "float32", "threads": 1, "scales": true, "width": 64,
        "size": 256000, "kernel_ms": 1, "inductor_ms": null, "ours_ms": 9.0, "memory": 1.0}]}}"""
    policy_file.write_text(
        text.replace("MACHINE", local_policy.this_machine()), encoding, None, "\r\n"
    )
    assert local_policy.rows() == [SLOW]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "cannot be read"),
        ("", "not JSON"),
        (text_with(SLOW)[:-30], "not JSON"),
        ("[1]", "not a file that `decomps tune` wrote"),
        ('{"version": 1, "ops": []}', "not a file that `decomps tune` wrote"),
        ('{"version": 2}', "its version is 2"),
        ('{"version": 1, "machines": {"abacus": []}}', "rows for abacus, not for"),
        ('{"version": 1, "machines": {"abacus": [3]}}', "a row has no ops"),
        (changed(threads=0), "threads cannot be 0"),
        (changed(width=None), "width cannot be null"),
        (changed(ours_ms="fast"), 'ours_ms cannot be "fast"'),
        (changed(ours_ms=float("nan")), "ours_ms cannot be NaN"),
    ],
    ids=range(12),
)
def test_a_damaged_or_foreign_file_gives_a_warning_and_the_default(policy_file, text, cause):
    if text is not None:
        policy_file.write_text(text)
    with pytest.warns(RuntimeWarning, match=f"default policy.*policy.json.*{cause}"):
        assert list(policy.rows()) == policy.default_rows()


@pytest.mark.filterwarnings("error")
def test_the_usual_place_may_be_empty(monkeypatch, tmp_path):
    monkeypatch.delenv(local_policy.VARIABLE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert local_policy.path() == tmp_path / "decomps" / "policy.json"
    assert local_policy.rows() == []


def test_a_new_row_replaces_only_its_like():
    narrow, again = dataclasses.replace(SLOW, width=4), dataclasses.replace(SLOW, ours_ms=2.0)
    here = local_policy.this_machine()
    merged = local_policy.with_row({"abacus": [SLOW], here: [SLOW, narrow]}, again)
    assert merged == {"abacus": [SLOW], here: [narrow, again]}
