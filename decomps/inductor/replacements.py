"""The blocks that our entries spell in another way for Inductor's C++ loops."""

from torch import Tensor

from decomps.blocks import indexing, segments
from decomps.blocks.replacing import Replacements
from decomps.inductor import rows, runs
from metas.checks import Size


def _reduce_into(
    size: Size, dim: int, index: Tensor, values: Tensor, reduce: str = "sum", initial: float = 0
) -> Tensor:
    is_plain_sum = reduce == "sum" and initial == 0 and rows.is_by_row(dim, index, values)
    if is_plain_sum and runs.is_worth_sorting(size, index.shape[0], values):
        return runs.add_sorted(size, index, values, values.dtype)
    return rows.reduce_into(size, dim, index, values, reduce, initial)


REPLACEMENTS: Replacements = {
    segments.running_sum: rows.running_sum,
    segments.reduce_segments: runs.reduce_segments,
    indexing.take_rows: rows.take_rows,
    indexing.select_rows: rows.take_rows,
    indexing.take: rows.take,
    indexing.reduce_into: _reduce_into,
}
