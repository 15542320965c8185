"""The disk caches, across processes and beside stock Inductor."""

import json
import os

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

def observe(variant):
    torch._dynamo.reset()
    counters.clear()
    rows = policy.rows()
    if variant == "policy":
        rows = tuple(dataclasses.replace(row, ours_ms=1e9) for row in rows)
    digest = "other" if variant == "version" else caching._source_digest()
    options = {"keep": "segment_reduce"} if variant == "keep" else None
    backend = "inductor" if variant == "stock" else "decomps"
    run = torch.compile(step, backend=backend, options=options)
    inputs = torch.randn(4000, 64), torch.full((400,), 10)
    with mock.patch.object(policy, "rows", lambda: rows):
        with mock.patch.object(caching, "_source_digest", lambda: digest):
            torch.testing.assert_close(run(*inputs), step(*inputs))
    with torch.profiler.profile() as profile:
        run(*inputs)
    is_warm = counters["aot_autograd"]["autograd_cache_hit"]
    is_warm = is_warm or counters["inductor"]["fxgraph_cache_hit"]
    on_kernel = any(event.name == "aten::segment_reduce" for event in profile.events())
    return f"{'warm' if is_warm else 'cold'} {'kernel' if on_kernel else 'fused'}"

print(json.dumps([observe(variant) for variant in VARIANTS]))
"""


@pytest.fixture
def process(tmp_path):
    def run(*variants):
        env = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path)}
        output = run_python(f"VARIANTS = {variants}{_PROGRAM}", env=env).stdout
        return json.loads(output.splitlines()[-1])

    return run


def test_stock_inductor_first(process):
    assert process("stock") == ["cold kernel"]
    assert process("ours", "stock") == ["cold fused", "warm kernel"]


def test_ours_first(process):
    assert process("ours") == ["cold fused"]
    seen = process("stock", "keep", "policy", "version", "ours")
    assert seen == ["cold kernel", "cold kernel", "cold kernel", "cold fused", "warm fused"]
