"""Every registered entry, through the harness. Adding an op needs only its samples."""

import dataclasses
import math
import re
import zlib

import pytest
import torch
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import metas
from decomps.core import registry
from decomps.core.diagnostics import recording
from decomps.core.randomness import is_random
from decomps.core.tensors import tensors_in
from decomps.testing import Harness, assert_entry_matches_kernel, tracing
from tests import graphs
from tests.graphs import budgets, default_table, on_the_pinned_torch, size, table_for
from tests.sampling import Maker, is_expected_decline, opinfo_calls, sources, valid_calls
from tests.tolerated import tolerating

OPS = sorted(registry.entries(), key=str)
every_op = pytest.mark.parametrize("op", OPS, ids=str)
DTYPES = [torch.float64, torch.float16, torch.bfloat16, torch.complex64]
DTYPES += [torch.int64, torch.int32, torch.uint8, torch.bool]
LAYOUTS = ["transposed", "strided", "channels_last"]
VARIANTS = {
    "plain": [{}],
    "dtypes": [{"dtype": dtype} for dtype in DTYPES],
    "layouts": [{"layout": layout} for layout in LAYOUTS],
    "non_finite": [{"non_finite": True}],
}


def outcomes(op, calls, **options):
    harness, found = Harness(table_for(op), **options), []
    for each in calls:
        outcome = None
        with recording() as diagnostics, tolerating():
            found.append(outcome := harness.check(op, *each.args, **each.kwargs))
        if outcome == "declined":
            reasons = {o: str(why) for o, why in diagnostics.declined.items()}
            unexpected = {o: r for o, r in reasons.items() if not is_expected_decline(o, r, each)}
            assert not unexpected, f"{each} is declined: {unexpected}"
    return found


def spread(calls, count):
    """At most `count`, from the first to the last."""
    return calls[:: math.ceil(len(calls) / count)] if len(calls) > count else calls


def maker_for(op, device, **variant):
    if device != "cpu" and "for_cpu" in op.name():
        pytest.skip("the op exists on the CPU only")
    return Maker(device=device, **variant)


def is_always_random(op):
    return is_random(op) and valid_calls(op, Maker())[0].draws


def takes_a_total_length(op):
    names = r"total_L|num_dense_output_rows|\w+_lengths_sum"
    optional = [a.name for a in op._schema.arguments if a.has_default_value()]
    return any(re.fullmatch(names, name) for name in optional) or "lengths_range" in op.name()


def has_unknown_sizes(call):
    return any(
        isinstance(n, torch.SymInt) for t in tensors_in(tracing.on_fake(call)) for n in t.shape
    )


def test_everything_built_in_fits_this_torch():
    default_table()
    assert [str(row) for row in metas.status() if row.state == "skipped"] == []


@every_op
def test_the_first_sample_matches_eager(op):
    """The quick tier's look at every entry."""
    assert outcomes(op, valid_calls(op, Maker())[:1], trace=False) == ["matched"]


@pytest.mark.slow
@every_op
@pytest.mark.parametrize("kind", VARIANTS)
def test_matches_eager(op, kind, device, exhaustive):
    seen = []
    for variant in VARIANTS[kind]:
        calls = valid_calls(op, maker_for(op, device, **variant))
        few = kind in ("dtypes", "layouts") and not exhaustive
        seen += outcomes(op, spread(calls, 5) if few else calls, trace=False)
    assert seen, f"{op} has no samples"
    if kind == "plain":
        assert set(seen) == {"matched"}


@pytest.mark.slow
@pytest.mark.parametrize("op", [op for op in OPS if not is_always_random(op)], ids=str)
def test_the_entry_itself_matches_the_kernel(op, device):
    """Autograd replaces a composite op before a table sees it; export does not."""
    entry = table_for(op)[op]
    for each in spread(valid_calls(op, maker_for(op, device)), 8):
        assert entry(*each.args, **each.kwargs) is not NotImplemented
        assert_entry_matches_kernel(op, entry, *each.args, **each.kwargs)


@pytest.mark.slow
@pytest.mark.parametrize("op", [op for op in OPS if takes_a_total_length(op)], ids=str)
def test_a_total_that_the_caller_gives_spares_reading_it(op):
    """Reading a size from a tensor makes the device wait, and the graph dynamic."""
    calls = [each for each in valid_calls(op, Maker()) if not has_unknown_sizes(each)]
    assert calls
    for each in calls:
        entry = dataclasses.replace(each, op=table_for(op)[op])
        assert not has_unknown_sizes(entry)


@pytest.mark.slow
@every_op
def test_traces_with_symbolic_sizes(op, device, exhaustive):
    calls = valid_calls(op, maker_for(op, device))
    assert set(outcomes(op, calls if exhaustive else spread(calls, 2))) == {"matched"}


makers = st.builds(
    dict,
    sizes=st.tuples(*[st.integers(0, 6)] * 5),
    dtype=st.sampled_from([torch.float32, torch.float32, *DTYPES]),
    layout=st.sampled_from(["contiguous", *LAYOUTS]),
    non_finite=st.booleans(),
    has_edges=st.booleans(),
    seed=st.integers(0, 1000),
)


@pytest.mark.slow
@every_op
def test_drawn_sizes_dtypes_strides_and_values(op, device, exhaustive):
    seen = []

    @settings(
        max_examples=40 if exhaustive else 8,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(makers)
    def check(variant):
        # Many kernels return an empty result before they see that they lack its dtype.
        if variant["dtype"] not in (torch.float32, torch.float64):
            variant["sizes"] = tuple(max(size, 1) for size in variant["sizes"])
        calls = valid_calls(op, maker_for(op, device, **variant))
        calls = calls if exhaustive else spread(calls[variant["seed"] % 3 :] or calls, 4)
        seen.extend(outcomes(op, calls, trace=False))

    # A kernel may refuse most dtypes and sizes, so the draws go on until one call is compared.
    for attempt in range(20):
        seed(zlib.crc32(str(op).encode()) + attempt)(check)()
        if "matched" in seen:
            return
    pytest.fail(f"no drawn call was compared with eager: {set(seen)}")


@pytest.mark.slow
@pytest.mark.parametrize("op", [op for op in OPS if sources(op).opinfos], ids=str)
def test_opinfo_samples(op, device, exhaustive):
    limit = 1000 if exhaustive else 16
    calls = opinfo_calls(op, maker_for(op, device), limit)
    calls = calls or opinfo_calls(op, maker_for(op, device, dtype=torch.int64), limit)
    assert "matched" in outcomes(op, calls, trace=False)


@pytest.mark.slow
@pytest.mark.parametrize("op", list(filter(graphs.has_budget, OPS)), ids=str)
@on_the_pinned_torch
def test_the_graph_keeps_to_its_budget(op):
    budget = budgets().get(str(op), -1)
    assert 0.8 * budget <= size(op) <= budget, "if that is meant, run python -m tests.graphs"
