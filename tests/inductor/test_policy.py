"""The table of measurements, and the choices that follow from it. Nothing is compiled here."""

import csv
import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torch._inductor.decomposition import select_decomp_table

import decomps
from decomps.core import graphs
from decomps.inductor import policy, table
from decomps.inductor.policy.row import Row
from decomps.inductor.tuning.cases import CASES
from tests.helpers import ops_in

aten = torch.ops.aten
ROW = Row(("aten.x",), "", "cpu", "float32", 2, True, 8, 1000, 2.0, None, 1.0, 1.0)


@pytest.mark.parametrize(
    ("changes", "threads", "choice"),
    [
        ({}, 64, "ours"),
        ({"ours_ms": 2.0}, 2, "kernel"),
        ({"memory": 1.3}, 2, "kernel"),
        ({"inductor_ms": 0.9}, 2, "inductor"),
        ({"inductor_ms": 3.0, "ours_ms": None}, 2, "kernel"),
        ({"scales": False}, 2, "ours"),
        ({"scales": False}, 4, "kernel"),
    ],
)
def test_a_decomposition_must_win(changes, threads, choice):
    assert dataclasses.replace(ROW, **changes).choice_with(threads) == choice


def test_the_nearest_width_decides_and_then_the_nearest_size():
    rows = [dataclasses.replace(ROW, width=w, size=n) for w in (1, 64) for n in (100, 10**6)]
    assert policy.nearest(rows, 20, 900) is rows[2]


def test_the_file_shows_the_choices_that_are_made():
    with policy.FILE.open() as file:
        assert [line["choice"] for line in csv.DictReader(file)] == [
            r.choice for r in policy.rows()
        ]


def test_the_script_measures_every_row():
    measured = {(" ".join(row.ops), row.when) for row in policy.rows()}
    assert measured == {(case.ops, case.when) for case in CASES}


@pytest.mark.parametrize(
    ("options", "stays"),
    [
        ({}, False),
        ({"dtype": torch.bfloat16}, False),
        ({"device": "meta"}, True),
        ({"dtype": torch.half}, True),
    ],
)
def test_what_was_not_measured_keeps_its_kernel(options, stays):
    def step(x, lengths):
        return torch.segment_reduce(x, "sum", lengths=lengths, unsafe=True)

    x = torch.ones(4000, 64, **options)
    graph = graphs.trace(step, [x, x.new_full((400,), 10).long()], table.plan((), ()).table)
    assert (aten.segment_reduce.default in ops_in(graph)) == stays


def test_keep_and_lower_overrule_the_policy():
    x = torch.randn(5, 3, dtype=torch.float64)
    for lower, stays in [((), True), (["_pdist_forward"], False)]:
        graph = graphs.trace(F.pdist, [x], table.plan((), lower).table)
        assert (aten._pdist_forward.default in ops_in(graph)) == stays
    assert not {aten.segment_reduce.default, aten.silu.default} & {
        *table.plan(["segment_reduce", "silu"], ()).table
    }


def test_the_other_tables_are_untouched():
    def tables():
        return {op: type(entry) for op, entry in decomps.table().items()}, {**select_decomp_table()}

    before = tables()
    table.plan(["silu"], ["gelu"])
    assert tables() == before
