"""The disk caches, across processes and beside stock Inductor."""

import json
import uuid

import pytest

from tests.helpers import run_python

pytestmark = pytest.mark.slow

_PROGRAM = """
import dataclasses, json, torch
from unittest import mock
from torch._dynamo.utils import counters
from decomps.inductor import caching, policy

def step(x, lengths):
    return torch.segment_reduce(x, "sum", lengths=lengths, unsafe=True)

def observe(variant, width):
    torch._dynamo.reset()
    counters.clear()
    rows = policy.rows()
    if variant == "policy":
        rows = tuple(dataclasses.replace(row, ours_ms=1e9) for row in rows)
    digest = "other" if variant == "version" else caching._source_digest()
    options = {"keep": "segment_reduce"} if variant == "keep" else None
    backend = "inductor" if variant == "stock" else "decomps"
    run = torch.compile(step, backend=backend, options=options)
    inputs = torch.randn(4000, width), torch.full((400,), 10)
    with mock.patch.object(policy, "rows", lambda: rows):
        with mock.patch.object(caching, "_source_digest", lambda: digest):
            torch.testing.assert_close(run(*inputs), step(*inputs))
    with torch.profiler.profile() as profile:
        run(*inputs)
    is_warm = counters["aot_autograd"]["autograd_cache_hit"]
    is_warm = is_warm or counters["inductor"]["fxgraph_cache_hit"]
    on_kernel = any(event.name == "aten::segment_reduce" for event in profile.events())
    return f"{'warm' if is_warm else 'cold'} {'kernel' if on_kernel else 'fused'}"

torch.compiler.config.cache_key_tag = TAG
print(json.dumps([observe(*variant) for variant in VARIANTS]))
"""


def test_only_code_from_the_same_choices_is_reused():
    """Stock Inductor is first to compile the width 64, and the backend is first for 48."""
    tag = uuid.uuid4().hex  # no earlier run has cached a graph under it

    def process(*variants):
        output = run_python(f"VARIANTS, TAG = {variants}, {tag!r}{_PROGRAM}").stdout
        return json.loads(output.splitlines()[-1])

    assert process(("stock", 64), ("ours", 48)) == ["cold kernel", "cold fused"]
    expected = {
        ("ours", 64): "cold fused",
        ("stock", 64): "warm kernel",
        ("stock", 48): "cold kernel",
        ("keep", 48): "cold kernel",
        ("policy", 48): "cold kernel",
        ("version", 48): "cold fused",
        ("ours", 48): "warm fused",
    }
    assert dict(zip(expected, process(*expected), strict=True)) == expected
