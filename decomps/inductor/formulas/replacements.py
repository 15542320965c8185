"""The blocks that our entries compute in another way for Inductor's CPU loops."""

from decomps.blocks import indexing, segments
from decomps.blocks.replacing import Replacements
from decomps.inductor.formulas.indexing import reduce_into, running_sum, take, take_rows
from decomps.inductor.formulas.segment_reduce import reduce_segments

REPLACEMENTS: Replacements = {
    segments.running_sum: running_sum,
    segments.reduce_segments: reduce_segments,
    indexing.take_rows: take_rows,
    indexing.select_rows: take_rows,
    indexing.take: take,
    indexing.reduce_into: reduce_into,
}
