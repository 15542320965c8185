"""ATen's conversions between jagged and padded tensors."""

from collections.abc import Sequence

from torch import Tensor

from decomps.blocks.data_dependent import raise_if_any
from decomps.blocks.jagged import to_jagged, to_padded, total_rows
from decomps.blocks.segments import lengths_of
from decomps.core.registry import decomposition
from metas.checks import NON_COMPLEX, Size
from metas.outputs import on_cpu


@decomposition("aten._jagged_to_padded_dense_forward", upcast=False, dtypes=NON_COMPLEX)
def jagged_to_padded_dense(
    values: Tensor, offsets: Sequence[Tensor], max_lengths: Sequence[Size], padding_value: float = 0
) -> Tensor:
    """Each row, cut or padded to `max_lengths`."""
    return to_padded(values, offsets, max_lengths, padding_value)


@decomposition("aten._padded_dense_to_jagged_forward", upcast=False)
def padded_dense_to_jagged(
    dense: Tensor, offsets: Sequence[Tensor], total_L: Size | None = None
) -> Tensor:
    """The leading part of each padded row. The CPU kernel refuses rows that do not fit."""
    rows = total_rows(offsets[-1], total_L)
    if on_cpu(dense):
        raise_if_any(offsets[-1][-1] != rows, "the last of offsets must equal total_L")
        raise_if_any(
            lengths_of(offsets[0]) > dense.shape[1], "offsets give a row longer than dense"
        )
    return to_jagged(dense, offsets, rows)
